// Softmax. A summary is two singles: the largest value, and the sum of exp(value - largest).

#include lines.wgsl

const LOWEST = SIGN | INFINITY;
const EMPTY = Summary(LOWEST, 0u);

fn larger(a: u32, b: u32) -> u32 {
    return select(a, b, single_order(b) > single_order(a));
}

fn weights(values: vec4u, largest: u32) -> vec4f {
    let weight = exp(bitcast<vec4f>(values) - bitcast<f32>(largest));
    return select(weight, vec4f(), values == vec4u(LOWEST));
}

fn combine(a: Summary, b: Summary) -> Summary {
    let largest = larger(a.x, b.x);
    let scales = weights(vec4u(a.x, b.x, LOWEST, LOWEST), largest).xy;
    return Summary(largest, bitcast<u32>(dot(scales, bitcast<vec2f>(vec2u(a.y, b.y)))));
}

fn singles(q: Quad, first: u32, count: u32) -> vec4u {
    let values = vec4u(
        to_single(q[0], src_type), to_single(q[1], src_type),
        to_single(q[2], src_type), to_single(q[3], src_type),
    );
    return select(vec4u(LOWEST), values, first + LANES < vec4u(count));
}

fn largest_of(v: vec4u) -> u32 {
    return larger(larger(v.x, v.y), larger(v.z, v.w));
}

fn summarise(items: Items) -> Summary {
    let first = singles(items.first, 0u, items.count);
    let second = singles(items.second, 4u, items.count);
    let largest = larger(largest_of(first), largest_of(second));
    let sum = dot(weights(first, largest) + weights(second, largest), vec4f(1.0));
    return Summary(largest, bitcast<u32>(sum));
}

fn results(values: vec4u, line: Summary) -> Quad {
    // NaN or +inf anywhere in a line, or nothing but -inf, makes all of it NaN.
    let shares = bitcast<vec4u>(weights(values, line.x) / bitcast<f32>(line.y));
    let s = select(shares, vec4u(NAN), (line.x & INFINITY) == INFINITY);
    return Quad(
        from_single(s.x, dst_type), from_single(s.y, dst_type),
        from_single(s.z, dst_type), from_single(s.w, dst_type),
    );
}

fn write_segment(place: Place) {
    var share: Summary;
    if grid.args.segments > 1u {
        share = share_of_totals(place, grid.args.segments);
    } else {
        share = share_of_segment(place);
    }
    let line = sweep(place, share).total;
    for (var tile = 0u; tile < grid.args.tiles; tile++) {
        let items = load_items(place, tile);
        let first = results(singles(items.first, 0u, items.count), line);
        store_items(items, first, results(singles(items.second, 4u, items.count), line));
    }
}

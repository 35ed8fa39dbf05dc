// Running sums. A summary is a long, a pair, or for a 16-bit result one single.

#include lines.wgsl
#include pairs.wgsl

const EMPTY = Summary();

fn combine(a: Summary, b: Summary) -> Summary {
    if !is_float(dst_type) { return add_long(a, b); }
    let x = bitcast<vec2f>(a);
    let y = bitcast<vec2f>(b);
    if dst_type.width < 32u { return Summary(bitcast<u32>(x.x + y.x), 0u); }
    return bitcast<Summary>(add_pairs(x, y));
}

fn term(bits: Bits, present: bool) -> Summary {
    let value = convert(select(Bits(), bits, present), src_type, dst_type);
    if is_float(dst_type) { return Summary(to_single(value, dst_type), 0u); }
    return to_long(value, dst_type);
}

// The running sums of the items `first` to `first + 3`, after `before`.
fn sums(before: Summary, q: Quad, first: u32, count: u32) -> array<Summary, 4> {
    let a = combine(before, term(q[0], first < count));
    let b = combine(a, term(q[1], first + 1u < count));
    let c = combine(b, term(q[2], first + 2u < count));
    return array(a, b, c, combine(c, term(q[3], first + 3u < count)));
}

fn summarise(items: Items) -> Summary {
    return sums(sums(EMPTY, items.first, 0u, items.count)[3], items.second, 4u, items.count)[3];
}

fn result(sum: Summary) -> Bits {
    if !is_float(dst_type) { return from_long(sum, dst_type); }
    return from_float(pair_value(bitcast<vec2f>(sum)), dst_type);
}

fn results(s: array<Summary, 4>) -> Quad {
    return Quad(result(s[0]), result(s[1]), result(s[2]), result(s[3]));
}

fn write_segment(place: Place) {
    var carry = EMPTY;
    if grid.args.segments > 1u {
        carry = sweep(place, share_of_totals(place, place.segment)).total;
    }
    for (var tile = 0u; tile < grid.args.tiles; tile++) {
        let items = load_items(place, tile);
        let swept = sweep(place, summarise(items));
        let first = sums(combine(carry, swept.before), items.first, 0u, items.count);
        store_items(items, results(first), results(sums(first[3], items.second, 4u, items.count)));
        carry = combine(carry, swept.total);
    }
}

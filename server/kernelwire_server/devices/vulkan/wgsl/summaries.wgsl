// What each reduction keeps of some values: `summarise` for one, `NOTHING` for none, `combine` for
// two summaries, and `result` for a whole line's.

alias Summary = vec4u;

#if sum
// A long, or a pair.
const NOTHING = Summary();

fn summarise(value: Bits, position: u32) -> Summary {
    if is_float(value_type) { return Summary(to_single(value, value_type), 0u, 0u, 0u); }
    return Summary(to_long(value, value_type), 0u, 0u);
}

fn combine(a: Summary, b: Summary) -> Summary {
    if !is_float(value_type) { return Summary(add_long(a.xy, b.xy), 0u, 0u); }
    return Summary(bitcast<vec2u>(add_pairs(bitcast<vec2f>(a.xy), bitcast<vec2f>(b.xy))), 0u, 0u);
}

fn result(s: Summary) -> Bits {
    if is_float(value_type) { return from_float(pair_value(bitcast<vec2f>(s.xy)), dst_type); }
    return from_long(s.xy, dst_type);
}

#elif prod
// A long, or a float32 near 1 with an exponent of its own, so that no part of a line overflows
// unless the whole does.
const NOTHING = Summary(select(1u, ONE, value_type.kind >= FLOAT), 0u, 0u, 0u);

fn normalised(x: f32, exponent: i32) -> Summary {
    if magnitude_of(x) == 0u || !is_finite(x) { return Summary(bitcast<u32>(x), 0u, 0u, 0u); }
    let s = scaled(x, ROOT_HALF);
    let sum = clamp(exponent + s.exponent, -0x20000000, 0x20000000);
    return Summary(bitcast<u32>(s.fraction) | sign_of(x), bitcast<u32>(sum), 0u, 0u);
}

fn summarise(value: Bits, position: u32) -> Summary {
    if is_float(value_type) { return normalised(to_float(value, value_type), 0); }
    return Summary(to_long(value, value_type), 0u, 0u);
}

fn combine(a: Summary, b: Summary) -> Summary {
    if !is_float(value_type) { return Summary(multiply_long(a.xy, b.xy), 0u, 0u); }
    return normalised(bitcast<f32>(a.x) * bitcast<f32>(b.x), bitcast<i32>(a.y + b.y));
}

fn result(s: Summary) -> Bits {
    if !is_float(value_type) { return from_long(s.xy, dst_type); }
    let exponent = clamp(bitcast<i32>(s.y), -200, 200);
    return from_float(times_power_of_two(bitcast<f32>(s.x), exponent), dst_type);
}

#elif deviations
// One of the values; the mean less that value, which stays accurate when the mean is large; the
// sum of squared deviations; and the count. They combine by the formula of Chan, Golub and LeVeque.
const NOTHING = Summary();

fn summarise(value: Bits, position: u32) -> Summary {
    let x = to_float(value, value_type);
    return Summary(bitcast<u32>(x), 0u, select(NAN, 0u, is_finite(x)), 1u);
}

fn combine(a: Summary, b: Summary) -> Summary {
    let p = bitcast<vec3f>(a.xyz);
    let q = bitcast<vec3f>(b.xyz);
    let gap = opaque(q.x - p.x) + opaque(q.y - p.y);
    let shift = gap * (f32(b.w) / f32(a.w + b.w));
    let both = vec3f(p.x, p.y + shift, p.z + q.z + gap * shift * f32(a.w));
    return select(select(Summary(bitcast<vec3u>(both), a.w + b.w), a, b.w == 0u), b, a.w == 0u);
}

fn result(s: Summary) -> Bits {
    return from_single(s.z, dst_type);
}

#else
// The best value, and its position.
const NOTHING = Summary(0u, 0u, ~0u, 0u);

const MAX = 0u;
const MIN = 1u;
const ARGMAX = 2u;
const ARGMIN = 3u;

fn summarise(value: Bits, position: u32) -> Summary {
    return Summary(value, position, 0u);
}

fn merit(s: Summary) -> vec2u {
    let rising = order(s.xy, value_type);
    let merit = select(rising, ~rising, $op == MIN || $op == ARGMIN);
    return select(select(merit, ~vec2u(), test_isnan(s.xy, value_type)), vec2u(), s.z == NOTHING.z);
}

fn combine(a: Summary, b: Summary) -> Summary {
    return select(a, b, is_below(merit(a), merit(b)) | (all(merit(a) == merit(b)) & (b.z < a.z)));
}

fn result(s: Summary) -> Bits {
    return select(s.xy, s.zw, $op == ARGMAX || $op == ARGMIN);
}
#end

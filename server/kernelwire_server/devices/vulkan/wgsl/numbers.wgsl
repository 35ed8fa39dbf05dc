// Every dtype as plain bits. Types are constants, so the branches on them compile away. Casts and
// comparisons use integer instructions: they need no optional feature, and round, and treat NaN
// and subnormal values, alike on every driver.

alias Bits = vec2u;  // The low word and the high one. Bits past the element's width are zero.
alias Quad = array<Bits, 4>;

struct Type {
    kind: u32,
    width: u32,
}

const BOOL = 0u;
const UNSIGNED = 1u;
const SIGNED = 2u;
const FLOAT = 3u;
const BFLOAT = 4u;

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

fn quad_of(low: vec4u) -> Quad {
    return Quad(Bits(low.x, 0u), Bits(low.y, 0u), Bits(low.z, 0u), Bits(low.w, 0u));
}

fn low_words(quad: Quad) -> vec4u {
    return vec4u(quad[0].x, quad[1].x, quad[2].x, quad[3].x);
}

fn is_float(t: Type) -> bool {
    return t.kind >= FLOAT;
}

// A `single` is the bits of a float32.

fn is_nan(single: u32) -> bool {
    return (single & ~SIGN) > INFINITY;
}

fn to_single(bits: Bits, t: Type) -> u32 {
    if t.width == 32u { return bits.x; }
    if t.kind == BFLOAT { return bits.x << 16u; }
    let magnitude = bits.x & 0x7fffu;
    let normal = (magnitude << 13u) + select(0x38000000u, 0x70000000u, magnitude >= 0x7c00u);
    let subnormal = bitcast<u32>(f32(magnitude) * 0x1p-24f);
    return ((bits.x & 0x8000u) << 16u) | select(normal, subnormal, magnitude < 0x400u);
}

fn shift_rounding_to_even(value: u32, by: u32) -> u32 {
    return (value + (1u << (by - 1u)) - 1u + ((value >> by) & 1u)) >> by;
}

fn from_single(single: u32, t: Type) -> Bits {
    if t.width == 32u { return Bits(single, 0u); }
    if t.kind == BFLOAT {
        return Bits(select(shift_rounding_to_even(single, 16u), 0x7fc0u, is_nan(single)), 0u);
    }
    let magnitude = single & ~SIGN;
    let normal = min(shift_rounding_to_even(magnitude - 0x38000000u, 13u), 0x7c00u);
    let subnormal = u32(round(bitcast<f32>(magnitude) * 0x1p24f));
    let half = select(select(normal, subnormal, magnitude < 0x38800000u), 0x7e00u, is_nan(single));
    return Bits(((single & SIGN) >> 16u) | half, 0u);
}

fn to_float(bits: Bits, t: Type) -> f32 {
    return bitcast<f32>(to_single(bits, t));
}

fn from_float(value: f32, t: Type) -> Bits {
    return from_single(bitcast<u32>(value), t);
}

// Sorts as the value does, with the zeros equal and every NaN last.
fn single_order(single: u32) -> u32 {
    let order = select(SIGN + single, SIGN - (single & ~SIGN), single >= SIGN);
    return select(order, ~0u, is_nan(single));
}

// A `long` is a 64-bit integer in two words.

fn to_long(bits: Bits, t: Type) -> vec2u {
    if t.kind == BOOL { return vec2u(u32(bits.x != 0u), 0u); }
    if t.kind == UNSIGNED || t.width == 64u { return bits; }
    let value = bitcast<i32>(bits.x << (32u - t.width)) >> (32u - t.width);
    return bitcast<vec2u>(vec2i(value, value >> 31u));
}

fn from_long(long: vec2u, t: Type) -> Bits {
    if t.kind == BOOL { return Bits(u32(any(long != vec2u())), 0u); }
    if t.width == 64u { return long; }
    return Bits(long.x & (~0u >> (32u - t.width)), 0u);
}

fn add_long(a: vec2u, b: vec2u) -> vec2u {
    let sum = a + b;
    return vec2u(sum.x, sum.y + u32(sum.x < a.x));
}

fn negate_long(a: vec2u) -> vec2u {
    return add_long(~a, vec2u(1u, 0u));
}

fn multiply_long(a: vec2u, b: vec2u) -> vec2u {
    let x = vec2u(a.x & 0xffffu, a.x >> 16u);
    let y = vec2u(b.x & 0xffffu, b.x >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    let carry = x.y * y.y + (first >> 16u) + (second >> 16u);
    return vec2u(a.x * b.x, carry + a.x * b.y + a.y * b.x);
}

fn long_to_single(long: vec2u, signed: bool) -> u32 {
    let negative = signed && long.y >= SIGN;
    let magnitude = select(long, negate_long(long), negative);
    var value = f32(magnitude.x);
    if magnitude.y != 0u {
        // Keep the top 32 bits, and let the lowest of them stand for the rest in the rounding.
        let spare = countLeadingZeros(magnitude.y);
        let top = (magnitude.y << spare) | ((magnitude.x >> 1u) >> (31u - spare));
        value = f32(top | u32((magnitude.x << spare) != 0u)) * bitcast<f32>((159u - spare) << 23u);
    }
    return bitcast<u32>(value) | select(0u, SIGN, negative);
}

fn single_to_long(single: u32) -> vec2u {
    let value = bitcast<f32>(single & ~SIGN);
    let high = trunc(value * 0x1p-32f);
    let magnitude = vec2u(u32(value - high * 0x1p32f), u32(high));
    return select(magnitude, negate_long(magnitude), single >= SIGN);
}

fn convert(bits: Bits, source: Type, result: Type) -> Bits {
    if source.kind == result.kind && source.width == result.width { return bits; }
    if is_float(source) {
        let single = to_single(bits, source);
        if is_float(result) { return from_single(single, result); }
        if result.kind == BOOL { return Bits(u32((single & ~SIGN) != 0u), 0u); }
        return from_long(single_to_long(single), result);
    }
    let long = to_long(bits, source);
    if is_float(result) { return from_single(long_to_single(long, source.kind == SIGNED), result); }
    return from_long(long, result);
}

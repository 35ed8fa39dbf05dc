// One element of a binary operator.

const ADD = 0u;
const SUB = 1u;
const MUL = 2u;
const DIV = 3u;
const EQ = 4u;
const NE = 5u;
const LT = 6u;
const LE = 7u;
const GT = 8u;
const GE = 9u;
const OP = $op;

fn apply(x: Bits, y: Bits) -> Bits {
    if OP >= EQ { return Bits(u32(compare(x, y)), 0u); }
    if is_float(a_type) {
        return from_float(float_result(to_float(x, a_type), to_float(y, b_type)), dst_type);
    }
    return from_long(long_result(to_long(x, a_type), to_long(y, b_type)), dst_type);
}

fn float_result(x: f32, y: f32) -> f32 {
    if OP == ADD { return x + y; }
    if OP == SUB { return x - y; }
    if OP == MUL { return x * y; }
    // GPUs multiply by a reciprocal, which would be subnormal for the largest divisors.
    let scale = select(1.0, 0.25, abs(y) > 0x1p126f);
    return (x * scale) / (y * scale);
}

fn long_result(x: vec2u, y: vec2u) -> vec2u {
    if OP == ADD { return add_long(x, y); }
    if OP == SUB { return add_long(x, negate_long(y)); }
    return multiply_long(x, y);
}

// Sorts as the value does, high word first.
fn order(bits: Bits) -> vec2u {
    if is_float(a_type) { return vec2u(single_order(to_single(bits, a_type)), 0u); }
    return to_long(bits, a_type) ^ vec2u(0u, SIGN);
}

fn compare(x: Bits, y: Bits) -> bool {
    if is_float(a_type) && (is_nan(to_single(x, a_type)) || is_nan(to_single(y, a_type))) {
        return OP == NE;
    }
    let p = order(x);
    let q = order(y);
    if all(p == q) { return OP == EQ || OP == LE || OP == GE; }
    if p.y < q.y || (p.y == q.y && p.x < q.x) { return OP == NE || OP == LT || OP == LE; }
    return OP == NE || OP == GT || OP == GE;
}

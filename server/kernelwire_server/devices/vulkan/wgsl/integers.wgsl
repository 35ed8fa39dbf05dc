// Arithmetic on bool and the integers, as longs that the caller narrows to the type `t`.

const LONG_ONE = vec2u(1u, 0u);

fn is_negative(x: vec2u, t: Type) -> bool {
    return (t.kind == SIGNED) & (x.y >= SIGN);
}

fn is_zero(x: vec2u) -> bool {
    return (x.x | x.y) == 0u;
}

fn long_add(x: vec2u, y: vec2u, t: Type) -> vec2u { return add_long(x, y); }
fn long_sub(x: vec2u, y: vec2u, t: Type) -> vec2u { return add_long(x, negate_long(y)); }
fn long_mul(x: vec2u, y: vec2u, t: Type) -> vec2u { return multiply_long(x, y); }
fn long_neg(x: vec2u, t: Type) -> vec2u { return negate_long(x); }
fn long_abs(x: vec2u, t: Type) -> vec2u { return select(x, negate_long(x), is_negative(x, t)); }
fn long_bitwise_and(x: vec2u, y: vec2u, t: Type) -> vec2u { return x & y; }
fn long_bitwise_or(x: vec2u, y: vec2u, t: Type) -> vec2u { return x | y; }
fn long_bitwise_xor(x: vec2u, y: vec2u, t: Type) -> vec2u { return x ^ y; }
fn long_bitwise_not(x: vec2u, t: Type) -> vec2u { return select(~x, x ^ LONG_ONE, t.kind == BOOL); }

fn long_sign(x: vec2u, t: Type) -> vec2u {
    return select(vec2u(u32(!is_zero(x)), 0u), ~vec2u(), is_negative(x, t));
}

fn long_pow(x: vec2u, y: vec2u, t: Type) -> vec2u {
    let inverse = is_negative(y, t);
    var rest = select(y, y & LONG_ONE, inverse);
    var square = x;
    var power = LONG_ONE;
    while !is_zero(rest) {
        power = multiply_long(power, select(LONG_ONE, square, (rest.x & 1u) != 0u));
        square = multiply_long(square, square);
        rest = vec2u((rest.x >> 1u) | (rest.y << 31u), rest.y >> 1u);
    }
    // Only 1 and -1 have inverses.
    return select(power, vec2u(), inverse & any(long_abs(x, t) != LONG_ONE));
}

struct Division {
    quotient: vec2u,
    remainder: vec2u,
}

fn roughly(x: vec2u) -> f32 {
    return f32(x.y) * 0x1p32f + f32(x.x);
}

// Of unsigned values, by one that is not zero.
fn divide_magnitudes(x: vec2u, y: vec2u, t: Type) -> Division {
    if t.width <= 32u { return Division(vec2u(x.x / y.x, 0u), vec2u(x.x % y.x, 0u)); }
    // An estimate that errs on the low side finds 18 bits of the quotient at a time.
    let inverse = (1.0 - 0x1p-19f) / roughly(y);
    var d = Division(vec2u(), x);
    while !is_below(d.remainder, y) {
        let part = single_to_long(bitcast<u32>(max(roughly(d.remainder) * inverse, 1.0)));
        d.quotient = add_long(d.quotient, part);
        d.remainder = long_sub(d.remainder, multiply_long(part, y), t);
    }
    return d;
}

fn divide_down(x: vec2u, y: vec2u, t: Type) -> Division {
    if is_zero(y) { return Division(); }
    let d = divide_magnitudes(long_abs(x, t), long_abs(y, t), t);
    let remainder = select(d.remainder, negate_long(d.remainder), is_negative(x, t));
    if is_negative(x, t) == is_negative(y, t) { return Division(d.quotient, remainder); }
    if is_zero(remainder) { return Division(negate_long(d.quotient), remainder); }
    return Division(~d.quotient, add_long(remainder, y));
}

fn long_floor_divide(x: vec2u, y: vec2u, t: Type) -> vec2u { return divide_down(x, y, t).quotient; }
fn long_remainder(x: vec2u, y: vec2u, t: Type) -> vec2u { return divide_down(x, y, t).remainder; }

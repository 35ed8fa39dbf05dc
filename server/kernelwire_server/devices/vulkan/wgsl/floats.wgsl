// Float arithmetic, roots and rounding. WGSL leaves its built-ins undefined at NaN, infinities and
// outside their domains, and lets subnormal values be zero, so those are told by their bits.

const ONE = 0x3f800000u;
const SMALLEST_NORMAL = 0x00800000u;

fn magnitude_of(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn sign_of(x: f32) -> u32 {
    return bitcast<u32>(x) & SIGN;
}

// For values that a constant may not have.
fn special(single: u32) -> f32 {
    return bitcast<f32>(single | grid.zero);
}

fn with_sign(x: f32, sign: u32) -> f32 {
    return bitcast<f32>(magnitude_of(x) | sign);
}

fn is_outside(x: f32) -> bool {  // The domain of roots and logarithms.
    return bitcast<u32>(x) > SIGN || is_nan(bitcast<u32>(x));
}

// x * 2^n, for n from -252 to 254.
fn times_power_of_two(x: f32, n: i32) -> f32 {
    let factors = bitcast<vec2f>((vec2i(n >> 1u, n - (n >> 1u)) + 127) << vec2u(23u));
    return opaque(opaque(x) * factors.x) * factors.y;
}

struct Scaled {
    fraction: f32,
    exponent: i32,
}

// |x| as fraction * 2^exponent, with the fraction from `least`, a single, to twice that.
fn scaled(x: f32, least: u32) -> Scaled {
    let magnitude = magnitude_of(x);
    let subnormal = magnitude < SMALLEST_NORMAL;
    let above = select(magnitude, bitcast<u32>(f32(magnitude)), subnormal) - least;
    let exponent = (bitcast<i32>(above) >> 23u) - select(0, 149, subnormal);
    return Scaled(bitcast<f32>(above % SMALLEST_NORMAL + least), exponent);
}

fn float_add(x: f32, y: f32) -> f32 { return x + y; }
fn float_sub(x: f32, y: f32) -> f32 { return x - opaque(y); }
fn float_mul(x: f32, y: f32) -> f32 { return x * y; }
fn float_neg(x: f32) -> f32 { return bitcast<f32>(bitcast<u32>(x) ^ SIGN); }
fn float_abs(x: f32) -> f32 { return with_sign(x, 0u); }
fn float_reciprocal(x: f32) -> f32 { return float_div(1.0, x); }
fn float_rsqrt(x: f32) -> f32 { return float_div(1.0, float_sqrt(x)); }

// Correctly rounded. A driver's quotient may be 2.5 ULP off, which would make trunc(41 / 41) zero,
// so it is only an estimate here, and an exact remainder corrects it.
fn float_div(x: f32, y: f32) -> f32 {
    let a = scaled(x, ONE);
    let b = scaled(y, ONE);
    let below = a.fraction < b.fraction;
    let dividend = u32(a.fraction * 0x1p23f) << u32(below);
    let divisor = i32(b.fraction * 0x1p23f);
    // 25 bits. The remainder is small, so it is right although its terms wrap.
    var quotient = i32(f32(dividend) / f32(divisor) * 0x1p24f);
    var rest = bitcast<i32>((dividend << 24u) - u32(quotient) * u32(divisor));
    let error = i32(round(f32(rest) / f32(divisor)));
    rest -= error * divisor;
    quotient += error - i32(rest < 0);

    let exponent = a.exponent - b.exponent - i32(below) + 126;  // 0 for the smallest normal.
    let spare_bits = u32(clamp(2 - exponent, 2, 28));
    let fraction = shift_rounding_to_even(u32(2 * quotient) | u32(rest != 0), spare_bits);
    var bits = min((u32(max(exponent, 0)) << 23u) + fraction, INFINITY);

    let vanishes = magnitude_of(x) == 0u || !is_finite(y);
    let explodes = magnitude_of(y) == 0u || !is_finite(x);
    bits = select(select(bits, 0u, vanishes), INFINITY, explodes) | (sign_of(x) ^ sign_of(y));
    let undefined = (vanishes && explodes) || is_nan(bitcast<u32>(x)) || is_nan(bitcast<u32>(y));
    return bitcast<f32>(select(bits, NAN, undefined));
}

fn float_sign(x: f32) -> f32 {
    let neither = magnitude_of(x) == 0u || is_nan(bitcast<u32>(x));
    return select(with_sign(1.0, sign_of(x)), 0.0, neither);
}

fn float_sqrt(x: f32) -> f32 {
    let s = scaled(x, ONE);
    let m = s.fraction * f32(1 + (s.exponent & 1));
    // A step of Newton's method makes the roots of squares exact.
    let guess = sqrt(m);
    let square = exact_product(guess, guess);
    let root = guess + (opaque(m - square.x) - square.y) / (2.0 * guess);
    let own_root = magnitude_of(x) == 0u || !is_finite(x);
    let result = select(times_power_of_two(root, s.exponent >> 1u), x, own_root);
    return select(result, special(NAN), is_outside(x));
}

// A value that rounds as x does, and is not subnormal.
fn roundable(x: f32) -> f32 {
    let subnormal = magnitude_of(x) - 1u < SMALLEST_NORMAL;
    return select(x, with_sign(0.25, sign_of(x)), subnormal);
}

fn rounded(x: f32, whole: f32) -> f32 {
    return select(x, with_sign(whole, sign_of(x)), is_finite(x));
}

fn float_floor(x: f32) -> f32 { return rounded(x, floor(roundable(x))); }
fn float_ceil(x: f32) -> f32 { return rounded(x, ceil(roundable(x))); }
fn float_round(x: f32) -> f32 { return rounded(x, round(x)); }
fn float_trunc(x: f32) -> f32 { return rounded(x, trunc(x)); }

// What is left when the quotient is rounded towards zero. It is exact, by long division.
fn truncated_remainder(x: f32, y: f32) -> f32 {
    if !is_finite(x) || magnitude_of(y) == 0u || is_nan(bitcast<u32>(y)) { return special(NAN); }
    if magnitude_of(x) < magnitude_of(y) { return x; }
    let a = scaled(x, ONE);
    let b = scaled(y, ONE);
    let divisor = u32(b.fraction * 0x1p23f);
    var rest = u32(a.fraction * 0x1p23f) % divisor;
    for (var bits = a.exponent - b.exponent; bits > 0; bits -= 8) {
        rest = (rest << u32(min(bits, 8))) % divisor;
    }
    return with_sign(times_power_of_two(f32(rest), b.exponent - 23), sign_of(x));
}

fn opposes(rest: f32, y: f32) -> bool {
    return magnitude_of(rest) != 0u && sign_of(rest) != sign_of(y);
}

fn float_remainder(x: f32, y: f32) -> f32 {
    let rest = truncated_remainder(x, y);
    return select(rest, rest + y, opposes(rest, y));
}

fn float_floor_divide(x: f32, y: f32) -> f32 {
    if magnitude_of(y) == 0u { return float_div(x, y); }
    let rest = truncated_remainder(x, y);
    // The quotient is a whole number, but for rounding.
    let quotient = opaque(float_div(opaque(x - rest), y)) - f32(opposes(rest, y));
    let below = float_floor(quotient);
    return with_sign(below + f32(quotient - below > 0.5), sign_of(x) ^ sign_of(y));
}

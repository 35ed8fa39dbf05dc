// Exponentials, logarithms, sines and what is made of them. Vulkan asks little of the built-ins
// (`sin` may be off by 2^-11, and by anything past pi), so none is used. Coefficients are Taylor's,
// except those of `erf`, which are fitted by least squares.

// The first part is short enough for its product with an exponent to be exact.
const LN_2 = vec2f(0x1.62e4p-1f, 1.4286068203e-6);
const LOG2_E = 1.4426950409;
const ROOT_HALF = 0x3f3504f3u;

fn unless_nan(x: f32, result: f32) -> f32 {
    return select(result, x, is_nan(bitcast<u32>(x)));
}

// e^x = 2^exponent * (1 + rest), where x and rest are pairs.
struct Exponential {
    rest: vec2f,
    exponent: i32,
}

fn exponential(x: vec2f) -> Exponential {
    let high = clamp(x.x, -110.0, 110.0);
    let n = round(high * LOG2_E);
    let r = exact_sum(opaque(high - n * LN_2.x), x.y - n * LN_2.y);
    let t = r.x;
    let late = 1.0 / 120.0 + t * (1.0 / 720.0 + t * (1.0 / 5040.0 + t * (1.0 / 40320.0)));
    let tail = t * t * (0.5 + t * (1.0 / 6.0 + t * (1.0 / 24.0 + t * late)));
    return Exponential(vec2f(t, opaque(tail + r.y * (1.0 + t))), i32(n));
}

fn exp_of_pair(x: vec2f) -> f32 {
    let e = exponential(x);
    let sum = add_pairs(vec2f(1.0, 0.0), e.rest);
    return times_power_of_two(sum.x + opaque(sum.y), e.exponent);
}

fn float_exp(x: f32) -> f32 {
    return unless_nan(x, exp_of_pair(vec2f(x, 0.0)));
}

fn is_tiny(x: f32) -> bool {  // So that x * x is lost beside x.
    return magnitude_of(x) < 0x33000000u;
}

fn float_expm1(x: f32) -> f32 {
    let e = exponential(vec2f(max(x, -20.0), 0.0));
    let lead = opaque(1.0 - times_power_of_two(1.0, -e.exponent));
    let result = times_power_of_two(opaque(lead + e.rest.x) + e.rest.y, e.exponent);
    return unless_nan(x, select(result, x, is_tiny(x)));
}

// 2 atanh(s) - 2s, for |s| up to 0.172.
fn atanh_tail(s: f32) -> f32 {
    let z = s * s;
    return s * z * (2.0 / 3.0 + z * (0.4 + z * (2.0 / 7.0 + z * (2.0 / 9.0 + z * (2.0 / 11.0)))));
}

// ln(1 + f) = 2 atanh(s). Writing 2s as f - sf keeps the division's error out of the first term.
fn log_near_one(f: f32) -> f32 {
    let s = f / (2.0 + f);
    return f - opaque(s * f - atanh_tail(s));
}

// The logarithm of x, given what it is if x is positive and finite.
fn logarithm(x: f32, usual: f32) -> f32 {
    let edge = select(x, special(SIGN | INFINITY), magnitude_of(x) == 0u);
    let result = select(edge, usual, magnitude_of(x) != 0u && is_finite(x));
    return select(result, special(NAN), is_outside(x));
}

fn float_log(x: f32) -> f32 {
    let s = scaled(x, ROOT_HALF);
    let whole = f32(s.exponent) * LN_2;
    return logarithm(x, whole.x + opaque(whole.y + log_near_one(opaque(s.fraction - 1.0))));
}

fn float_log2(x: f32) -> f32 {
    let s = scaled(x, ROOT_HALF);
    return logarithm(x, f32(s.exponent) + LOG2_E * log_near_one(opaque(s.fraction - 1.0)));
}

fn float_log1p(x: f32) -> f32 {
    let near = select(log_near_one(x), x, is_tiny(x));
    return unless_nan(x, select(float_log(1.0 + x), near, x > -0.29 && x < 0.41));
}

// ln |x| as a pair.
fn log_as_pair(x: f32) -> vec2f {
    let m = scaled(x, ROOT_HALF);
    let f = opaque(m.fraction - 1.0);
    let divisor = exact_sum(2.0, f);
    let s = opaque(f / divisor.x);
    let product = exact_product(s, divisor.x);
    let lost = (opaque(f - product.x) - product.y - s * divisor.y) / divisor.x;
    let near = vec2f(2.0 * s, 2.0 * lost * (1.0 + s * s) + atanh_tail(s));
    let sum = add_pairs(f32(m.exponent) * LN_2, near);
    return exact_sum(sum.x, opaque(sum.y));
}

// The exponent magnifies the logarithm's error, so this works in pairs.
fn float_pow(x: f32, y: f32) -> f32 {
    let base = magnitude_of(x);
    if magnitude_of(y) == 0u || bitcast<u32>(x) == ONE { return 1.0; }
    if is_nan(base) || is_nan(bitcast<u32>(y)) { return special(NAN); }
    let negative = sign_of(x) != 0u;
    let odd = is_finite(y) && abs(y - 2.0 * trunc(0.5 * y)) == 1.0;
    var power = select(0.0, special(INFINITY), (base > ONE) == (sign_of(y) == 0u));
    if base != 0u && is_finite(x) && is_finite(y) {
        if negative && trunc(y) != roundable(y) { return special(NAN); }
        let ln = log_as_pair(x);
        let product = exact_product(y, ln.x);
        let lost = select(0.0, product.y + y * ln.y, abs(product.x) < 110.0);
        power = exp_of_pair(vec2f(product.x, lost));
    }
    return with_sign(select(power, 1.0, base == ONE), select(0u, SIGN, negative && odd));
}

fn float_pow_scalar(x: f32, y: f32) -> f32 {
    if y == 2.0 { return x * x; }
    if y == 3.0 { return x * x * x; }
    if y == 0.5 { return float_sqrt(x); }
    if y == -0.5 { return float_rsqrt(x); }
    if y == -1.0 { return float_reciprocal(x); }
    if y == -2.0 { return float_reciprocal(x * x); }
    return float_pow(x, y);
}

// Four words of the binary expansion of 2 / pi, whose point follows word 0.
fn two_over_pi(first: u32) -> vec4u {
    switch first {
        case 0u: { return vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u); }
        case 1u: { return vec4u(0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u); }
        case 2u: { return vec4u(0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u); }
        case 3u: { return vec4u(0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u); }
        default: { return vec4u(0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu); }
    }
}

// sin(|x| + quarters * pi / 2). As in Payne and Hanek's method, |x| is multiplied by just those 96
// bits of 2 / pi that affect the product modulo 4, so that every float32 reduces accurately.
fn sine(x: f32, quarters: u32) -> f32 {
    let skipped = (magnitude_of(x) >> 23u) - 120u;
    let words = two_over_pi(skipped / 32u);
    let shift = vec3u(skipped % 32u);
    let window = (words.xyz << shift) | ((words.yzw >> vec3u(1u)) >> (31u - shift));
    let digits = vec2u(magnitude_of(x) % SMALLEST_NORMAL + SMALLEST_NORMAL, 0u);
    let carry = multiply_long(vec2u(window.z, 0u), digits).y;
    let turns = add_long(multiply_long(window.yx, digits), vec2u(carry, 0u));  // Times 2^62.
    let nearest = (turns.y + (1u << 29u)) >> 30u;
    let rest = bitcast<f32>(long_to_single(vec2u(turns.x, turns.y - (nearest << 30u)), true));

    let small = abs(x) < 0.785;
    let r = select(rest * (1.5707963268 * 0x1p-62), abs(x), small);
    let quadrant = select(nearest, 0u, small) + quarters;
    let z = r * r;
    let odd = -1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0)));
    let even = 1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)));
    let value = select(r + r * z * odd, 1.0 + z * (-0.5 + z * even), quadrant % 2u == 1u);
    return select(special(NAN), select(value, -value, (quadrant & 2u) != 0u), is_finite(x));
}

fn float_sin(x: f32) -> f32 {
    return select(sine(x, sign_of(x) >> 30u), x, is_tiny(x));
}

fn float_cos(x: f32) -> f32 {
    return sine(x, 1u);
}

fn float_tanh(x: f32) -> f32 {
    let grown = float_expm1(2.0 * abs(x));
    let result = select(select(grown / (grown + 2.0), 1.0, abs(x) > 9.0), x, is_tiny(x));
    return unless_nan(x, with_sign(result, sign_of(x)));
}

fn float_erf(x: f32) -> f32 {
    let a = min(abs(x), 4.0);
    let z = a * a;
    let late = -0.0268543242 + z * (0.00518930357 + z * (-0.000801878216 + z * 7.88225496e-5));
    let near = a + a * (0.128379166 + z * (-0.376126269 + z * (0.112835973 + z * late)));
    let t = 1.0 / (1.0 + a);
    let slow = 0.568301548 + t * (0.432244043 + t * (-0.998026579 + t * 0.451815303));
    let far = 1.0 - float_exp(-z) * (0.000641702915 + t * (0.558186845 + t * slow));
    return unless_nan(x, with_sign(select(far, near, a < 1.0), sign_of(x)));
}

fn times_sigmoid(x: f32, y: f32) -> f32 {
    return float_div(x, 1.0 + float_exp(-y));
}

fn float_sigmoid(x: f32) -> f32 { return times_sigmoid(1.0, x); }
fn float_silu(x: f32) -> f32 { return times_sigmoid(x, x); }

fn float_gelu(x: f32) -> f32 {
    return opaque(0.5 * x) * opaque(1.0 + float_erf(x * 0.7071067812));
}

fn float_gelu_tanh(x: f32) -> f32 {  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
    return times_sigmoid(x, 1.5957691216 * x * (1.0 + 0.044715 * x * x));
}

// The operators that only look at the order of values, for every dtype. They treat NaN and
// subnormal values alike on every driver.

// A long that sorts as the value does when read as unsigned, with every NaN last.
fn order(x: Bits, t: Type) -> vec2u {
    if is_float(t) { return vec2u(single_order(to_single(x, t)), 0u); }
    return to_long(x, t) ^ vec2u(0u, SIGN);
}

fn is_below(a: vec2u, b: vec2u) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn test_isnan(x: Bits, t: Type) -> bool {
    return is_float(t) && is_nan(to_single(x, t));
}

fn test_isinf(x: Bits, t: Type) -> bool {
    return (to_single(x, t) & ~SIGN) == INFINITY;
}

fn test_eq(x: Bits, y: Bits, t: Type) -> bool {
    return all(order(x, t) == order(y, t)) & !test_isnan(x, t);
}

fn test_ne(x: Bits, y: Bits, t: Type) -> bool {
    return !test_eq(x, y, t);
}

fn test_lt(x: Bits, y: Bits, t: Type) -> bool {
    return is_below(order(x, t), order(y, t)) & !test_isnan(y, t);
}

fn test_le(x: Bits, y: Bits, t: Type) -> bool {
    return !is_below(order(y, t), order(x, t)) & !test_isnan(y, t);
}

fn test_gt(x: Bits, y: Bits, t: Type) -> bool {
    return test_lt(y, x, t);
}

fn test_ge(x: Bits, y: Bits, t: Type) -> bool {
    return test_le(y, x, t);
}

fn choose_maximum(x: Bits, y: Bits, t: Type) -> Bits {
    return select(x, y, is_below(order(x, t), order(y, t)));
}

fn choose_minimum(x: Bits, y: Bits, t: Type) -> Bits {
    return select(x, y, test_lt(y, x, t) | test_isnan(y, t));
}

fn choose_relu(x: Bits, t: Type) -> Bits {
    return choose_maximum(x, Bits(), t);
}

// A pair is a float32 and what rounding has lost of it. Pairs come close to float64, which many
// GPUs lack. Nothing here counts on `fma`, which a driver may round twice.

// The same value. A compiler that could tell would cancel `x + y - x` to `y`.
fn opaque(value: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(value) ^ grid.zero);
}

fn is_finite(value: f32) -> bool {
    return (bitcast<u32>(value) & INFINITY) != INFINITY;
}

fn exact_sum(x: f32, y: f32) -> vec2f {
    let sum = opaque(x + y);
    let larger_first = select(vec2f(y, x), vec2f(x, y), abs(x) >= abs(y));
    return vec2f(sum, opaque(larger_first.y - opaque(sum - larger_first.x)));
}

// Two parts of 12 bits each, whose products need no rounding.
fn halved(x: f32) -> vec2f {
    let high = bitcast<f32>(bitcast<u32>(x) & 0xfffff000u);
    return vec2f(high, opaque(x - high));
}

fn exact_product(x: f32, y: f32) -> vec2f {
    let a = halved(x);
    let b = halved(y);
    let product = opaque(x * y);
    let first = opaque(opaque(a.x * b.x - product) + a.x * b.y);
    return vec2f(product, opaque(opaque(first + a.y * b.x) + a.y * b.y));
}

fn add_pairs(x: vec2f, y: vec2f) -> vec2f {
    return exact_sum(x.x, y.x) + vec2f(0.0, x.y + y.y);
}

fn pair_value(pair: vec2f) -> f32 {
    return select(pair.x, pair.x + pair.y, is_finite(pair.x));
}

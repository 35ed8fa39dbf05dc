// An operand in a buffer. Indexing a vector in place touches only that component in SPIR-V, which
// lets one binding serve both single words and vectors.

#if atomic
// Elements narrower than a word, the rest of which other threads may be writing.
@group(0) @binding($binding) var<storage, read_write> $x: array<atomic<u32>>;

fn ${x}_load(i: u32) -> Bits {
    const PER_WORD = 32u / ${x}_type.width;
    let word = atomicLoad(&$x[i / PER_WORD]);
    return Bits(extractBits(word, i % PER_WORD * ${x}_type.width, ${x}_type.width), 0u);
}

fn ${x}_store(i: u32, bits: Bits) {
    const PER_WORD = 32u / ${x}_type.width;
    let shift = i % PER_WORD * ${x}_type.width;
    atomicAnd(&$x[i / PER_WORD], ~(((1u << ${x}_type.width) - 1u) << shift));
    atomicOr(&$x[i / PER_WORD], bits.x << shift);
}

fn ${x}_store_vector(i: u32, q: Quad) {
#if size1
    atomicStore(&$x[i / 4u], q[0].x | (q[1].x << 8u) | (q[2].x << 16u) | (q[3].x << 24u));
#else
    atomicStore(&$x[i / 2u], q[0].x | (q[1].x << 16u));
    atomicStore(&$x[i / 2u + 1u], q[2].x | (q[3].x << 16u));
#end
}

#elif size1
@group(0) @binding($binding) var<storage> $x: array<u32>;

fn ${x}_load(i: u32) -> Bits {
    return Bits(($x[i / 4u] >> (i % 4u * 8u)) & 0xffu, 0u);
}

fn ${x}_load_vector(i: u32) -> Quad {
    return quad_of((vec4u($x[i / 4u]) >> (LANES * 8u)) & vec4u(0xffu));
}

#elif size2
@group(0) @binding($binding) var<storage> $x: array<vec2u>;

fn ${x}_load(i: u32) -> Bits {
    return Bits(($x[i / 4u][i / 2u % 2u] >> (i % 2u * 16u)) & 0xffffu, 0u);
}

fn ${x}_load_vector(i: u32) -> Quad {
    return quad_of(($x[i / 4u].xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu));
}

#elif size4
@group(0) @binding($binding) var<storage, $access> $x: array<vec4u>;

fn ${x}_load(i: u32) -> Bits {
    return Bits($x[i / 4u][i % 4u], 0u);
}

fn ${x}_load_vector(i: u32) -> Quad {
    return quad_of($x[i / 4u]);
}

#if written
fn ${x}_store(i: u32, bits: Bits) {
    $x[i / 4u][i % 4u] = bits.x;
}

fn ${x}_store_vector(i: u32, q: Quad) {
    $x[i / 4u] = low_words(q);
}
#end

#else
@group(0) @binding($binding) var<storage, $access> $x: array<vec4u>;

fn ${x}_load(i: u32) -> Bits {
    return Bits($x[i / 2u][i % 2u * 2u], $x[i / 2u][i % 2u * 2u + 1u]);
}

fn ${x}_load_vector(i: u32) -> Quad {
    let first = $x[i / 2u];
    let second = $x[i / 2u + 1u];
    return Quad(first.xy, first.zw, second.xy, second.zw);
}

#if written
fn ${x}_store(i: u32, bits: Bits) {
    $x[i / 2u][i % 2u * 2u] = bits.x;
    $x[i / 2u][i % 2u * 2u + 1u] = bits.y;
}

fn ${x}_store_vector(i: u32, q: Quad) {
    $x[i / 2u] = vec4u(q[0], q[1]);
    $x[i / 2u + 1u] = vec4u(q[2], q[3]);
}
#end
#end

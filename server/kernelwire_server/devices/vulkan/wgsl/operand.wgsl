// How kernels reach an operand, whatever its storage and width. `load` and `store` move one
// element, `load_vector` and `store_vector` an aligned four, and the functions below any four.
// Reading past the end is harmless, because wgpu checks bounds.

const ${x}_type = $type;

#if texture
#include texture.wgsl
#else
#include buffer.wgsl
#end

#if readable
fn ${x}_gather(at: vec4u) -> Quad {
    return Quad(${x}_load(at.x), ${x}_load(at.y), ${x}_load(at.z), ${x}_load(at.w));
}

fn ${x}_load4(at: vec4u) -> Quad {
    if is_vector(at) { return ${x}_load_vector(at.x); }
    return ${x}_gather(at);
}
#end

#if written
// Stores the first `count` of the four.
fn ${x}_store4(at: vec4u, q: Quad, count: u32) {
#if texture
    // A texture is written whole and in order, and its last texel has room to spare.
    ${x}_store_vector(at.x, q);
#else
    if count >= 4u && is_vector(at) {
        ${x}_store_vector(at.x, q);
        return;
    }
    if count > 0u { ${x}_store(at.x, q[0]); }
    if count > 1u { ${x}_store(at.y, q[1]); }
    if count > 2u { ${x}_store(at.z, q[2]); }
    if count > 3u { ${x}_store(at.w, q[3]); }
#end
}
#end

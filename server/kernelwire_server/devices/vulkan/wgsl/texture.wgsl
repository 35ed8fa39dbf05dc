// An operand in a texture, with buffer.wgsl's functions. A texel holds four elements, or two of
// 8 bytes. Textures are only written whole and in order, so a stored quad is always aligned.

#if written
@group(0) @binding($binding) var $x: texture_storage_3d<$format, write>;

fn ${x}_store4(at: vec4u, q: Quad, count: u32) {
#if size8
    textureStore($x, texel(at.x / 2u), vec4u(q[0], q[1]));
    textureStore($x, texel(at.x / 2u + 1u), vec4u(q[2], q[3]));
#else
    textureStore($x, texel(at.x / 4u), low_words(q));
#end
}

#else
@group(0) @binding($binding) var $x: texture_3d<u32>;

#if size8
fn ${x}_load(i: u32) -> Bits {
    let pair = textureLoad($x, texel(i / 2u), 0);
    return select(pair.xy, pair.zw, i % 2u == 1u);
}

fn ${x}_load4(at: vec4u) -> Quad {
    return Quad(${x}_load(at.x), ${x}_load(at.y), ${x}_load(at.z), ${x}_load(at.w));
}
#else
fn ${x}_load(i: u32) -> Bits {
    return Bits(textureLoad($x, texel(i / 4u), 0)[i % 4u], 0u);
}

fn ${x}_load4(at: vec4u) -> Quad {
    if is_vector(at) { return quad_of(textureLoad($x, texel(at.x / 4u), 0)); }
    return Quad(${x}_load(at.x), ${x}_load(at.y), ${x}_load(at.z), ${x}_load(at.w));
}
#end
#end

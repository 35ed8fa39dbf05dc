// An operand in a texture. A texel holds four elements, or two of 8 bytes.

#if written
@group(0) @binding($binding) var $x: texture_storage_3d<$format, write>;

fn ${x}_store_vector(i: u32, q: Quad) {
#if size8
    textureStore($x, texel(i / 2u), vec4u(q[0], q[1]));
    textureStore($x, texel(i / 2u + 1u), vec4u(q[2], q[3]));
#else
    textureStore($x, texel(i / 4u), low_words(q));
#end
}

#elif size8
@group(0) @binding($binding) var $x: texture_3d<u32>;

fn ${x}_load(i: u32) -> Bits {
    let pair = textureLoad($x, texel(i / 2u), 0);
    return select(pair.xy, pair.zw, i % 2u == 1u);
}

fn ${x}_load_vector(i: u32) -> Quad {
    let first = textureLoad($x, texel(i / 2u), 0);
    let second = textureLoad($x, texel(i / 2u + 1u), 0);
    return Quad(first.xy, first.zw, second.xy, second.zw);
}

#else
@group(0) @binding($binding) var $x: texture_3d<u32>;

fn ${x}_load(i: u32) -> Bits {
    return Bits(textureLoad($x, texel(i / 4u), 0)[i % 4u], 0u);
}

fn ${x}_load_vector(i: u32) -> Quad {
    return quad_of(textureLoad($x, texel(i / 4u), 0));
}
#end

// Matrix products. A long inner dimension takes several dispatches, and the sums wait between them
// in `partial`. Floats sum in float32. Integers sum in 32 bits, whose low bits are the result
// whatever their sign. Each factor is cast to dst's type as it is read.

struct Args {
    row_steps: vec4u,
    column_steps: vec4u,
    depth_steps: vec4u,
    m: u32,
    n: u32,
    k: u32,
    resumes: u32,
    completes: u32,
}

// Sums are kept as bits, so that one kernel serves both kinds. Bitcasts cost nothing.
fn multiply_add(x: u32, y: vec4u, sum: vec4u) -> vec4u {
    if is_float(dst_type) {
        return bitcast<vec4u>(fma(vec4f(bitcast<f32>(x)), bitcast<vec4f>(y), bitcast<vec4f>(sum)));
    }
    return x * y + sum;
}

fn factor(given: Bits, t: Type) -> u32 {
    let bits = convert(given, t, dst_type);
    if is_float(dst_type) { return to_single(bits, dst_type); }
    return bits.x;
}

fn factors(q: Quad, t: Type, present: vec4<bool>) -> vec4u {
    let four = vec4u(factor(q[0], t), factor(q[1], t), factor(q[2], t), factor(q[3], t));
    return select(vec4u(), four, present);
}

fn result(sum: u32) -> Bits {
    if is_float(dst_type) { return from_single(sum, dst_type); }
    return from_long(vec2u(sum, 0u), dst_type);
}

// Up to `count` sums of one row, from `column` on.
fn write_sums(start: vec4u, row: u32, column: u32, count: u32, own: vec4u) {
    let args = grid.args;
    if row >= args.m || column >= args.n { return; }
    let at = start + row * args.row_steps + column * args.column_steps;
    let in_partial = at.w + LANES * args.column_steps.w;
    var s = own;
    if args.resumes != 0u {
        let one = select(1u, bitcast<u32>(1.0f), is_float(dst_type));
        s = multiply_add(one, low_words(partial_gather(in_partial)), s);
    }
    let written = min(count, args.n - column);
    if args.completes != 0u {
        let results = Quad(result(s.x), result(s.y), result(s.z), result(s.w));
        dst_store4(at.z + LANES * args.column_steps.z, results, written);
    } else {
        partial_store4(in_partial, quad_of(s), written);
    }
}

#if tiled
#include gemm_tiled.wgsl
#else
// For small or thin matrices: a thread makes one sum.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let number = (grid.first_group + group.x) * THREADS + thread;
    let matrix = number / (args.m * args.n);
    if matrix >= grid.count { return; }
    let row = number / args.n % args.m;
    let column = number % args.n;
    let start = locate(matrix);
    let at = start + row * args.row_steps + column * args.column_steps;
    var sum = vec4u();
    for (var i = 0u; i < args.k; i += 4u) {
        let present = i + LANES < vec4u(args.k);
        let x = factors(a_load4(at.x + (i + LANES) * args.depth_steps.x), a_type, present);
        let y = factors(b_load4(at.y + (i + LANES) * args.depth_steps.y), b_type, present);
        sum = multiply_add(x.y, y.yyyy, multiply_add(x.x, y.xxxx, sum));
        sum = multiply_add(x.w, y.wwww, multiply_add(x.z, y.zzzz, sum));
    }
    write_sums(start, row, column, 1u, sum);
}
#end

// Copies, casts, `where` and the binary operators. A thread takes four consecutive elements.
//
// `run_vectors` is the common case. It has no branches, so its loads are all in flight together.

struct Args {
    @align(16) vectors: u32,  // Every whole four is a vector in every operand.
}


#if copy
fn compute(x: Quad) -> Quad {
    return Quad(
        convert(x[0], a_type, dst_type), convert(x[1], a_type, dst_type),
        convert(x[2], a_type, dst_type), convert(x[3], a_type, dst_type),
    );
}

fn run_vectors(at: vec4u) {
    dst_store_vector(at.y, compute(a_load_vector(at.x)));
}

fn run(at: Places, count: u32) {
    dst_store4(at[1], compute(a_load4(at[0])), count);
}

#elif select
fn compute(x: Quad, y: Quad, flags: Quad) -> Quad {
    let chosen = low_words(flags) != vec4u();
    return Quad(
        select(y[0], x[0], chosen.x), select(y[1], x[1], chosen.y),
        select(y[2], x[2], chosen.z), select(y[3], x[3], chosen.w),
    );
}

fn run_vectors(at: vec4u) {
    let result = compute(a_load_vector(at.x), b_load_vector(at.y), condition_load_vector(at.z));
    dst_store_vector(at.w, result);
}

fn run(at: Places, count: u32) {
    dst_store4(at[3], compute(a_gather(at[0]), b_gather(at[1]), condition_gather(at[2])), count);
}

#else
#include binary.wgsl

fn compute(x: Quad, y: Quad) -> Quad {
    return Quad(apply(x[0], y[0]), apply(x[1], y[1]), apply(x[2], y[2]), apply(x[3], y[3]));
}

fn run_vectors(at: vec4u) {
    dst_store_vector(at.z, compute(a_load_vector(at.x), b_load_vector(at.y)));
}

fn run(at: Places, count: u32) {
    dst_store4(at[2], compute(a_gather(at[0]), b_gather(at[1])), count);
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = ((grid.first_group + group.x) * THREADS + thread) * 4u;
    if first >= grid.count { return; }
    let p = locate(first);
    if grid.args.vectors != 0u && first + 4u <= grid.count {
        run_vectors(p);
        return;
    }
    let row = grid.dimensions[0];
    var q = p + row.steps[0];
    var r = q + row.steps[0];
    var s = r + row.steps[0];
    if grid.rank > 1u && first % row.size + 4u > row.size {
        q = locate(first + 1u);
        r = locate(first + 2u);
        s = locate(first + 3u);
    }
    let at = Places(
        vec4u(p.x, q.x, r.x, s.x), vec4u(p.y, q.y, r.y, s.y),
        vec4u(p.z, q.z, r.z, s.z), vec4u(p.w, q.w, r.w, s.w),
    );
    run(at, grid.count - first);
}

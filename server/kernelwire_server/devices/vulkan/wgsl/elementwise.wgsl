// Copies, casts, `where` and the binary operators. A thread takes four consecutive elements.

struct Args {
    unused: vec4u,
}

// Column i holds the four places in operand i.
alias Places = array<vec4u, 4>;

#if copy
fn run(at: Places, count: u32) {
    let x = a_load4(at[0]);
    let result = Quad(
        convert(x[0], a_type, dst_type), convert(x[1], a_type, dst_type),
        convert(x[2], a_type, dst_type), convert(x[3], a_type, dst_type),
    );
    dst_store4(at[1], result, count);
}
#elif select
fn run(at: Places, count: u32) {
    let x = a_load4(at[0]);
    let y = b_load4(at[1]);
    let chosen = low_words(condition_load4(at[2])) != vec4u();
    let result = Quad(
        select(y[0], x[0], chosen.x), select(y[1], x[1], chosen.y),
        select(y[2], x[2], chosen.z), select(y[3], x[3], chosen.w),
    );
    dst_store4(at[3], result, count);
}
#else
#include binary.wgsl

fn run(at: Places, count: u32) {
    let x = a_load4(at[0]);
    let y = b_load4(at[1]);
    let result = Quad(apply(x[0], y[0]), apply(x[1], y[1]), apply(x[2], y[2]), apply(x[3], y[3]));
    dst_store4(at[2], result, count);
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = ((grid.first_group + group.x) * THREADS + thread) * 4u;
    if first >= grid.count { return; }
    let row = grid.dimensions[0];
    let p = locate(first);
    var q = p + row.steps;
    var r = q + row.steps;
    var s = r + row.steps;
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

// A thread fills up to four consecutive elements of the innermost dimension.

#include indexed.wgsl

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let number = (grid.first_group + group.x) * THREADS + thread;
    let size = grid.dimensions[0].size;
    let steps = grid.dimensions[0].steps[0];
    let quads = (size + 3u) / 4u;
    let column = number % quads * 4u;
    let first = number / quads * size + column;
    if first >= grid.count { return; }
    let at = locate(first);

    var places: vec4u;
    if steps.x == 0u {
        places = vec4u(place_of(index_load(at.x)));
    } else {
        let q = index_load4(at.x + LANES * steps.x);
        places = vec4u(place_of(q[0]), place_of(q[1]), place_of(q[2]), place_of(q[3]));
    }
    let present = column + LANES < vec4u(size);
    let wanted = present & (places < vec4u(args.count));
    if !any(wanted) { return; }

    let values = src_load4(select(vec4u(), at.y + LANES * steps.y + places * args.steps.y, wanted));
    let to = at.z + LANES * steps.z;
    if all(wanted) {
        dst_store4(to, values, 4u);
        return;
    }
    if wanted.x { dst_store(to.x, values[0]); }
    if wanted.y { dst_store(to.y, values[1]); }
    if wanted.z { dst_store(to.z, values[2]); }
    if wanted.w { dst_store(to.w, values[3]); }
}

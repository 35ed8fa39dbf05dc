// Writes a chain's values. A thread takes four consecutive elements.

#include chain.wgsl

struct Args {
    @align(16) vectors: u32,  // In every source, each four is a vector or one element repeated.
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = ((grid.first_group + group.x) * THREADS + thread) * 4u;
    if first >= grid.count { return; }
    let vectors = grid.args.vectors != 0u;
    let at = locate_four(grid.origins, grid.rank, first, vectors);
    dst_store4(places_of(at, DST), evaluate(at, vectors), grid.count - first);
}

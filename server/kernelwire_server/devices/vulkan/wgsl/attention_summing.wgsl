// A workgroup takes ROWS queries through every `splits`-th tile of keys. Each thread scores one
// key of the tile, and then adds four columns of some keys' values. So each element of `k` and `v`
// that is read serves all the rows. Components x, y, z and w of a step are for q, k, v and mask.

alias Rows = mat2x4f;  // A number for each row.

var<workgroup> queries: array<Rows, TILE>;  // A stretch of their depth.
var<workgroup> tile: array<Rows, TILE>;  // Each key's scores, and then its weights.
var<workgroup> tops: array<Rows, 8>;

fn floats(q: Quad, t: Type) -> vec4f {
    return vec4f(to_float(q[0], t), to_float(q[1], t), to_float(q[2], t), to_float(q[3], t));
}

fn larger(a: Rows, b: Rows) -> Rows {
    return Rows(max(a[0], b[0]), max(a[1], b[1]));
}

fn times(a: Rows, b: Rows) -> Rows {
    return Rows(a[0] * b[0], a[1] * b[1]);
}

fn row_weights(scores: Rows, largest: Rows) -> Rows {
    return Rows(weights(scores[0], largest[0]), weights(scores[1], largest[1]));
}

// WGSL has no constant for it.
fn lowest() -> vec4f {
    return vec4f(bitcast<f32>(LOWEST | grid.zero));
}

// Rows past the end repeat the last.
fn four_rows(first: u32) -> vec4u {
    return min(first + LANES, vec4u(grid.args.rows - 1u));
}

fn four_queries(start: u32, first_row: u32, depth: u32) -> vec4f {
    let args = grid.args;
    if depth >= args.depth { return vec4f(); }
    let at = start + four_rows(first_row) * args.row_steps.x + depth * args.column_steps.x;
    return floats(q_gather(at), q_type);
}

fn products(thread: u32, start: vec4u, first_row: u32, key: u32) -> Rows {
    let args = grid.args;
    var sums = Rows();
    for (var done = 0u; done < args.depth; done += TILE) {
        workgroupBarrier();
        queries[thread] = Rows(
            four_queries(start.x, first_row, done + thread),
            four_queries(start.x, first_row + 4u, done + thread),
        );
        workgroupBarrier();
        let count = min(TILE, args.depth - done);
        for (var i = 0u; i < count; i += 4u) {
            let at = start.y + key * args.row_steps.y + (done + i + LANES) * args.column_steps.y;
            let x = select(vec4f(), floats(k_load4(at), k_type), i + LANES < vec4u(count));
            sums += queries[i] * x.x + queries[i + 1u] * x.y + queries[i + 2u] * x.z
                + queries[i + 3u] * x.w;
        }
    }
    return sums;
}

fn masked(scores: vec4f, start: u32, first_row: u32, key: u32) -> vec4f {
    let args = grid.args;
    let rows = four_rows(first_row);
    let seen = vec4i(i32(key) - args.diagonal) <= vec4i(rows);
    if key >= args.keys { return lowest(); }
    let given = mask_gather(start + rows * args.row_steps.w + key * args.column_steps.w);
    var bias = select(lowest(), vec4f(), low_words(given) != vec4u());
    if is_float(mask_type) { bias = floats(given, mask_type); }
    return select(lowest(), scores + bias, seen);
}

fn largest_in_tile(thread: u32, scores: Rows) -> Rows {
    workgroupBarrier();
    tile[thread] = scores;
    workgroupBarrier();
    var largest = scores;
    if thread < 8u {
        for (var i = thread + 8u; i < TILE; i += 8u) { largest = larger(largest, tile[i]); }
        tops[thread] = largest;
    }
    workgroupBarrier();
    for (var i = 0u; i < 8u; i++) { largest = larger(largest, tops[i]); }
    return largest;
}

fn store_share(number: u32, own: Share) {
    var share = own;
    if grid.args.resumes != 0u { share = merge(load_share(number), own); }
    let head = vec4f(share.largest, share.weight, 0.0, 0.0);
    shares_store_vector(8u * number, quad_of(bitcast<vec4u>(head)));
    shares_store_vector(8u * number + 4u, quad_of(bitcast<vec4u>(share.sums)));
}

@compute @workgroup_size(TILE)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let group = grid.first_group + id.x;
    let blocks = (args.rows + ROWS - 1u) / ROWS;
    let split = group % args.splits;
    let first_row = group / args.splits % blocks * ROWS;
    let matrix = group / args.splits / blocks;
    let starts = locate_all(matrix);
    let start = starts[0];
    let factor = to_float(scale_load(starts[1].x), scale_type);
    let rows = min(ROWS, args.rows - first_row);
    let end = u32(clamp(i32(first_row + rows) + args.diagonal, 0, i32(args.keys)));
    let column = thread % args.across * 4u;
    let columns = start.z + (column + LANES) * args.column_steps.z;

    var largest = Rows(lowest(), lowest());
    var weight = Rows();
    var sums: array<Rows, 4>;
    for (var first = split * TILE; first < end; first += args.splits * TILE) {
        let key = first + thread;
        let dots = products(thread, start, first_row, min(key, end - 1u)) * factor;
        let scores = Rows(
            masked(dots[0], start.w, first_row, key),
            masked(dots[1], start.w, first_row + 4u, key),
        );
        let before = largest;
        largest = larger(before, largest_in_tile(thread, scores));
        tile[thread] = row_weights(scores, largest);
        workgroupBarrier();

        let kept = row_weights(before, largest);
        weight = times(weight, kept);
        sums = array(
            times(sums[0], kept), times(sums[1], kept), times(sums[2], kept), times(sums[3], kept),
        );
        let count = select(0u, min(TILE, end - first), column < args.columns);
        for (var i = thread / args.across; i < count; i += TILE / args.across) {
            let x = floats(v_load4(columns + (first + i) * args.row_steps.z), v_type);
            let w = tile[i];
            weight += w;
            sums = array(
                sums[0] + w * x.x, sums[1] + w * x.y, sums[2] + w * x.z, sums[3] + w * x.w,
            );
        }
    }

    if column >= args.columns { return; }
    // A copy, because an array that is indexed at run time may have to live in memory.
    var own = array(largest, weight, sums[0], sums[1], sums[2], sums[3]);
    for (var row = 0u; row < rows; row++) {
        let i = row / 4u;
        let j = row % 4u;
        let four = vec4f(own[2][i][j], own[3][i][j], own[4][i][j], own[5][i][j]);
        let number = ((matrix * args.rows + first_row + row) * args.splits + split) * TILE + thread;
        store_share(number, Share(own[0][i][j], own[1][i][j], four));
    }
}

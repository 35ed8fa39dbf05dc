// Attention with a running maximum. Threads of the `summing` shader each make a share of some
// outputs, from some of the keys, and the other shader merges the shares. A long sequence takes
// several dispatches, and the shares wait between them in `shares`.

const ROWS = 8u;  // The queries of a workgroup.
const TILE = 64u;  // Its threads, and the keys that it scores at once.
const LOWEST = SIGN | INFINITY;

struct Args {
    row_steps: vec4u,
    column_steps: vec4u,
    rows: u32,
    columns: u32,
    splits: u32,  // The workgroups that share the keys of a row.
    across: u32,  // The threads that cover the columns, four each: a power of two.
    // For `summing` alone:
    depth: u32,
    keys: u32,
    diagonal: i32,  // Row i sees the keys up to i + diagonal.
    resumes: u32,
}

// The largest of some scores, the sum of exp(score - largest), and four sums of values so weighted.
struct Share {
    largest: f32,
    weight: f32,
    sums: vec4f,
}

// A row has TILE shares for each split.
fn load_share(number: u32) -> Share {
    let head = bitcast<vec4f>(low_words(shares_load_vector(8u * number)));
    return Share(head.x, head.y, bitcast<vec4f>(low_words(shares_load_vector(8u * number + 4u))));
}

// Scores of -inf weigh nothing, even if no score is larger.
fn weights(scores: vec4f, largest: vec4f) -> vec4f {
    return select(exp(scores - largest), vec4f(), bitcast<vec4u>(scores) == vec4u(LOWEST));
}

fn merge(a: Share, b: Share) -> Share {
    let largest = max(a.largest, b.largest);
    let w = weights(vec2f(a.largest, b.largest).xyxy, vec4f(largest));
    return Share(largest, w.x * a.weight + w.y * b.weight, w.x * a.sums + w.y * b.sums);
}

#if summing
#include attention_summing.wgsl
#else
// A thread makes four outputs.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let number = (grid.first_group + group.x) * THREADS + thread;
    let row = number / args.across;
    let column = number % args.across * 4u;
    if row >= grid.count * args.rows || column >= args.columns { return; }
    let first = row * args.splits * TILE + column / 4u;
    var whole = load_share(first);
    for (var i = args.across; i < args.splits * TILE; i += args.across) {
        whole = merge(whole, load_share(first + i));
    }
    let mean = select(whole.sums / whole.weight, vec4f(), bitcast<u32>(whole.weight) == 0u);
    let results = Quad(
        from_float(mean.x, dst_type), from_float(mean.y, dst_type),
        from_float(mean.z, dst_type), from_float(mean.w, dst_type),
    );
    let start = locate(row / args.rows).x + row % args.rows * args.row_steps.x;
    dst_store4(start + (column + LANES) * args.column_steps.x, results, args.columns - column);
}
#end

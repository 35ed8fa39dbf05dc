// Folds a chain's values over the innermost dimensions.
//
// A task summarises one segment of one line: `along` threads take its fours in turn, and then
// combine what they have in a tree. If a line has several segments, their summaries go to `totals`,
// where they are the line of the next dispatch. No workgroup waits for another, and the order of
// combining depends on the line's length alone.

#include chain.wgsl
#include summaries.wgsl

const SEGMENT = 4096u;

struct Args {
    @align(16) vectors: u32,  // As in elementwise.wgsl.
    across: u32,  // Adjacent threads take adjacent lines.
    axes: u32,  // The dimensions of a line.
    lines: u32,
    length: u32,
    segments: u32,
    along: u32,
    merging: u32,  // The lines are in `totals`.
    read_from: u32,  // These two count summaries in `totals`.
    write_from: u32,
}

fn of_value(value: Bits, position: u32) -> Summary {
    return select(NOTHING, summarise(value, position), position < grid.args.length);
}

fn of_total(line: u32, position: u32) -> Summary {
    let args = grid.args;
    let total = totals_load_vector(4u * (args.read_from + line * args.length + position));
    return select(NOTHING, low_words(total), position < args.length);
}

fn share_of_segment(line: u32, start: Places, first: u32, end: u32) -> Summary {
    let args = grid.args;
    let vectors = args.vectors != 0u;
    var summary = NOTHING;
    for (var i = first; i < end; i += 4u * args.along) {
        var s: array<Summary, 4>;
        if args.merging != 0u {
            s = array(
                of_total(line, i), of_total(line, i + 1u),
                of_total(line, i + 2u), of_total(line, i + 3u),
            );
        } else {
            let q = evaluate(locate_four(start, args.axes, i, vectors), vectors);
            s = array(
                of_value(q[0], i), of_value(q[1], i + 1u),
                of_value(q[2], i + 2u), of_value(q[3], i + 3u),
            );
        }
        summary = combine(summary, combine(combine(s[0], s[1]), combine(s[2], s[3])));
    }
    return summary;
}

var<workgroup> shares: array<Summary, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let across = args.across != 0u;
    let tasks = THREADS / args.along;
    let spacing = select(1u, tasks, across);  // Between a task's threads.
    let slot = thread / spacing % args.along;
    let in_group = select(thread / args.along, thread % tasks, across);
    let task = (grid.first_group + group.x) * tasks + in_group;
    let line = select(task / args.segments, task % args.lines, across);
    let segment = select(task % args.segments, task / args.lines, across);
    let exists = task < args.lines * args.segments;
    let end = select(0u, min(args.length, (segment + 1u) * SEGMENT), exists);
    let start = locate_between(grid.origins, args.axes, grid.rank, line);

    var summary = share_of_segment(line, start, segment * SEGMENT + 4u * slot, end);
    for (var distance = args.along / 2u; distance > 0u; distance /= 2u) {
        // A place is written in one round only, so one barrier a round is enough.
        if slot / distance == 1u { shares[thread] = summary; }
        workgroupBarrier();
        if slot < distance { summary = combine(summary, shares[thread + distance * spacing]); }
    }
    if slot > 0u || !exists { return; }
    if args.segments == 1u {
        dst_store(start[DST / 4u][DST % 4u], result(summary));
    } else {
        let total = args.write_from + line * args.segments + segment;
        totals_store_vector(4u * total, quad_of(summary));
    }
}

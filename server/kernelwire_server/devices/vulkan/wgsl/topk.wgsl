// Top-k as a merge sort that drops whatever falls past the k-th place. Stage 0 sorts short runs,
// stage 1 merges pairs of runs until a line has one, and stage 2 writes that run out. A thread
// places one candidate, by counting the candidates that beat it.

struct Args {
    steps: vec4u,
    stage: u32,
    largest: u32,
    length: u32,
    run: u32,  // The elements that stage 0 sorts together.
    runs: u32,  // In each line of `held`.
    width: u32,  // Of each of those runs.
    merged_width: u32,
    threads: u32,  // For each line.
}

// A candidate is a key, where more is better, and an index.
const PADDING = vec2u(0u, ~0u);

fn key_of(bits: Bits) -> u32 {
    var key = to_long(bits, src_type).x ^ SIGN;
    if is_float(src_type) { key = single_order(to_single(bits, src_type)); }
    return select(~key, key, grid.args.largest != 0u);
}

fn beats(a: vec2u, b: vec2u) -> bool {
    return a.x > b.x || (a.x == b.x && a.y < b.y);
}

var<workgroup> keys: array<u32, THREADS>;

fn sort_run(thread: u32, line: u32, index: u32) {
    let args = grid.args;
    var key = 0u;  // Past the line's end this loses every tie, by its index.
    if line < grid.count && index < args.length {
        key = key_of(src_load(locate(line).x + index * args.steps.x));
    }
    keys[thread] = key;
    workgroupBarrier();
    let own = index % args.run;
    var rank = 0u;
    for (var i = 0u; i < args.run; i++) {
        rank += u32(beats(vec2u(keys[thread - own + i], i), vec2u(key, own)));
    }
    if line < grid.count && rank < args.width {
        merged_store((line * args.runs + index / args.run) * args.width + rank, vec2u(key, index));
    }
}

fn candidate(line: u32, run: u32, place: u32) -> vec2u {
    if run >= grid.args.runs { return PADDING; }
    return held_load((line * grid.args.runs + run) * grid.args.width + place);
}

fn merge(line: u32, run: u32, place: u32) {
    let args = grid.args;
    let own = candidate(line, run, place);
    var ahead = 0u;
    var end = args.width;
    while ahead < end {
        let middle = (ahead + end) / 2u;
        let other = candidate(line, run ^ 1u, middle);
        // Only padding ties, and then the left run goes first.
        if select(beats(other, own), !beats(own, other), run % 2u == 1u) {
            ahead = middle + 1u;
        } else {
            end = middle;
        }
    }
    if place + ahead < args.merged_width {
        let pair = line * ((args.runs + 1u) / 2u) + run / 2u;
        merged_store(pair * args.merged_width + place + ahead, own);
    }
}

fn write_result(line: u32, place: u32) {
    let start = locate(line);
    let at = start + place * grid.args.steps;
    let index = candidate(line, 0u, place).y;
    values_store(at.y, src_load(start.x + index * grid.args.steps.x));
    indices_store(at.z, Bits(index, 0u));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let number = (grid.first_group + group.x) * THREADS + thread;
    let line = number / args.threads;
    let index = number % args.threads;
    if args.stage == 0u {
        sort_run(thread, line, index);
    } else if line < grid.count && args.stage == 1u {
        merge(line, index / args.width, index % args.width);
    } else if line < grid.count {
        write_result(line, index);
    }
}

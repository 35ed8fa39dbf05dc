// What scan and softmax share: summarising lines along one axis.
//
// `along` threads work on a line, each on ITEMS consecutive elements, which makes a tile. A
// workgroup walks through one segment of `tiles` tiles, on as many lines as it has threads for.
// Lines of several segments take two dispatches, and the first only writes each segment's total,
// so no workgroup ever waits for another.
//
// The kernel defines EMPTY, `combine`, `summarise` and `write_segment`.

const ITEMS = 8u;

alias Summary = vec2u;

struct Args {
    steps: vec4u,
    totalling: u32,
    length: u32,
    spacing: u32,  // Between a line's threads. Above 1, adjacent threads take adjacent lines.
    along: u32,
    tiles: u32,
    segments: u32,
}

struct Place {
    thread: u32,
    slot: u32,  // Among the line's threads.
    line: u32,
    segment: u32,
    length: u32,  // 0 past the last line.
    start: vec4u,
}

// A thread's elements in one tile.
struct Items {
    src: vec4u,  // Where the first four are. The next four are `4 * steps` further on.
    dst: vec4u,
    count: u32,
    first: Quad,
    second: Quad,
}

fn load_items(place: Place, tile: u32) -> Items {
    let args = grid.args;
    let position = ((place.segment * args.tiles + tile) * args.along + place.slot) * ITEMS;
    var items: Items;
    items.src = place.start.x + (position + LANES) * args.steps.x;
    items.dst = place.start.y + (position + LANES) * args.steps.y;
    items.count = place.length - min(place.length, position);
    if items.count > 0u { items.first = src_load4(items.src); }
    if items.count > 4u { items.second = src_load4(items.src + 4u * args.steps.x); }
    return items;
}

fn store_items(items: Items, first: Quad, second: Quad) {
    dst_store4(items.dst, first, items.count);
    dst_store4(items.dst + 4u * grid.args.steps.y, second, max(items.count, 4u) - 4u);
}

var<workgroup> running: array<Summary, THREADS>;

struct Sweep {
    before: Summary,  // Of the line's earlier threads.
    total: Summary,  // Of all its threads.
}

fn sweep(place: Place, own: Summary) -> Sweep {
    let args = grid.args;
    var summary = own;
    for (var distance = 1u; ; distance *= 2u) {
        workgroupBarrier();
        running[place.thread] = summary;
        workgroupBarrier();
        if distance >= args.along { break; }
        if place.slot >= distance {
            summary = combine(running[place.thread - distance * args.spacing], summary);
        }
    }
    var before = EMPTY;
    if place.slot > 0u { before = running[place.thread - args.spacing]; }
    return Sweep(before, running[place.thread + (args.along - 1u - place.slot) * args.spacing]);
}

// A thread's share of its own segment.
fn share_of_segment(place: Place) -> Summary {
    var summary = EMPTY;
    for (var tile = 0u; tile < grid.args.tiles; tile++) {
        summary = combine(summary, summarise(load_items(place, tile)));
    }
    return summary;
}

// A thread's share of the totals of the line's first `count` segments.
fn share_of_totals(place: Place, count: u32) -> Summary {
    var summary = EMPTY;
    for (var i = place.slot; i < count && place.length > 0u; i += grid.args.along) {
        summary = combine(summary, totals_load(place.line * grid.args.segments + i));
    }
    return summary;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let group = grid.first_group + id.x;
    let line = group / args.segments * (THREADS / args.along)
        + thread / (args.spacing * args.along) * args.spacing + thread % args.spacing;
    let length = select(0u, args.length, line < grid.count);
    let slot = thread / args.spacing % args.along;
    let place = Place(thread, slot, line, group % args.segments, length, locate(line));
    if args.totalling == 0u {
        write_segment(place);
        return;
    }
    let total = sweep(place, share_of_segment(place)).total;
    if slot == 0u && length > 0u { totals_store(line * args.segments + place.segment, total); }
}

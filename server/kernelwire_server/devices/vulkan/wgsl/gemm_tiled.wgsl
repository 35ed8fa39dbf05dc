// A workgroup makes a TILE x TILE block of the product, and each thread keeps 8 x 8 of it in
// registers, as four blocks of 4 x 4 half a tile apart so that neighbours read adjacent vectors.
// Panels of DEPTH products pass through workgroup memory. The next panel is fetched into
// registers while the current one is multiplied.

const TILE = 128u;
const DEPTH = 8u;

// That of `a`, then that of `b`. The spare vector puts a transposing write's rows in other banks.
var<workgroup> panels: array<array<vec4u, TILE / 4u + 1u>, 2u * DEPTH>;

// The four elements that a thread fetches of each panel. They run the way the operand's memory
// does: along the depth, or along the tile's edge.
struct Fetch {
    deep: bool,
    vectors: bool,  // The same for every thread, so that branching on it doesn't wait for the load.
    edge: vec4u,
    depth: vec4u,
    at: vec4u,
    inside: vec4<bool>,
}

fn plan_fetch(thread: u32, start: u32, corner: u32, size: u32, steps: vec2u) -> Fetch {
    let deep = steps.y == 1u;
    let edge = select(thread % 32u * 4u + LANES, vec4u(thread / 2u), deep);
    let depth = select(vec4u(thread / 32u), thread % 2u * 4u + LANES, deep);
    let at = start + (corner + edge) * steps.x + depth * steps.y;
    let vectors = (deep || steps.x == 1u) && (start | select(steps.y, steps.x, deep)) % 4u == 0u;
    return Fetch(deep, vectors, edge, depth, at, corner + edge < vec4u(size));
}

fn stash(panel: u32, fetch: Fetch, values: vec4u) {
    let rows = panel * DEPTH + fetch.depth;
    let column = fetch.edge.x / 4u;
    if fetch.deep {
        let lane = fetch.edge.x % 4u;
        panels[rows.x][column][lane] = values.x;
        panels[rows.y][column][lane] = values.y;
        panels[rows.z][column][lane] = values.z;
        panels[rows.w][column][lane] = values.w;
    } else {
        panels[rows.x][column] = values;
    }
}

alias Block = array<vec4u, 4>;

struct Sums {
    top_left: Block,
    top_right: Block,
    bottom_left: Block,
    bottom_right: Block,
}

fn add_outer(x: vec4u, y: vec4u, s: Block) -> Block {
    return Block(
        multiply_add(x.x, y, s[0]), multiply_add(x.y, y, s[1]),
        multiply_add(x.z, y, s[2]), multiply_add(x.w, y, s[3]),
    );
}

fn add_products(depth: u32, own: vec2u, s: Sums) -> Sums {
    let top = panels[depth][own.y];
    let bottom = panels[depth][own.y + 16u];
    let left = panels[DEPTH + depth][own.x];
    let right = panels[DEPTH + depth][own.x + 16u];
    return Sums(
        add_outer(top, left, s.top_left), add_outer(top, right, s.top_right),
        add_outer(bottom, left, s.bottom_left), add_outer(bottom, right, s.bottom_right),
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let group = grid.first_group + id.x;
    let tiles = (vec2u(args.n, args.m) + TILE - 1u) / TILE;
    let corner = vec2u(group % tiles.x, group / tiles.x % tiles.y) * TILE;
    let start = locate(group / (tiles.x * tiles.y));
    let steps = args.depth_steps;
    let of_a = plan_fetch(thread, start.x, corner.y, args.m, vec2u(args.row_steps.x, steps.x));
    let of_b = plan_fetch(thread, start.y, corner.x, args.n, vec2u(args.column_steps.y, steps.y));
    let own = vec2u(thread % 16u, thread / 16u % 16u);

    // Each round fetches the panels at `i` and multiplies those before them.
    var s: Sums;
    for (var i = 0u; i < args.k + DEPTH; i += DEPTH) {
        let in_a = of_a.at + i * steps.x;
        let in_b = of_b.at + i * steps.y;
        var x: Quad;
        var y: Quad;
        if of_a.vectors { x = a_load_vector(in_a.x); } else { x = a_gather(in_a); }
        if of_b.vectors { y = b_load_vector(in_b.x); } else { y = b_gather(in_b); }
        if i > 0u {
            // Written out, because the guard that wgpu puts on every loop hinders unrolling.
            s = add_products(1u, own, add_products(0u, own, s));
            s = add_products(3u, own, add_products(2u, own, s));
            s = add_products(5u, own, add_products(4u, own, s));
            s = add_products(7u, own, add_products(6u, own, s));
        }
        workgroupBarrier();
        stash(0u, of_a, factors(x, a_type, of_a.inside & (i + of_a.depth < vec4u(args.k))));
        stash(1u, of_b, factors(y, b_type, of_b.inside & (i + of_b.depth < vec4u(args.k))));
        workgroupBarrier();
    }

    // One loop for all sixteen vectors keeps the shader, and its time to compile, small.
    var blocks = array(s.top_left, s.top_right, s.bottom_left, s.bottom_right);
    for (var i = 0u; i < 16u; i++) {
        let at = corner + own * 4u + vec2u(i / 4u % 2u, i / 8u) * (TILE / 2u);
        write_sums(start, at.y + i % 4u, at.x, 4u, blocks[i / 4u][i % 4u]);
    }
}

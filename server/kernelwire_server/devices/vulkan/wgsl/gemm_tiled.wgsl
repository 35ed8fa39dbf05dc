// A workgroup makes a TILE x TILE block of the product, and each thread keeps 8 x 8 of it in
// registers, as four blocks of 4 x 4 half a tile apart so that neighbours read adjacent vectors.
// Panels of DEPTH products pass through workgroup memory. The next panel is fetched into
// registers while the current one is multiplied.

const TILE = 128u;
const DEPTH = 8u;
const PITCH = TILE / 4u + 1u;  // The spare vector puts a transposing write's rows in other banks.

// Those of `a`, then those of `b`, each as [DEPTH][TILE].
var<workgroup> panels: array<vec4u, 2u * DEPTH * PITCH>;

// The four elements that a thread fetches of each panel. They run the way the operand's memory
// does: along the depth, or along the tile's edge.
struct Fetch {
    deep: bool,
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
    return Fetch(deep, edge, depth, at, corner + edge < vec4u(size));
}

fn stash(panel: u32, fetch: Fetch, values: vec4u) {
    let at = (panel * DEPTH + fetch.depth.x) * PITCH + fetch.edge.x / 4u;
    if fetch.deep {
        let lane = fetch.edge.x % 4u;
        panels[at][lane] = values.x;
        panels[at + PITCH][lane] = values.y;
        panels[at + 2u * PITCH][lane] = values.z;
        panels[at + 3u * PITCH][lane] = values.w;
    } else {
        panels[at] = values;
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
    let top = panels[depth * PITCH + own.y];
    let bottom = panels[depth * PITCH + own.y + 16u];
    let left = panels[(DEPTH + depth) * PITCH + own.x];
    let right = panels[(DEPTH + depth) * PITCH + own.x + 16u];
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
        let x = a_load4(of_a.at + i * steps.x);
        let y = b_load4(of_b.at + i * steps.y);
        if i > 0u {
            // Written out, because the guard that wgpu puts on every loop hinders unrolling.
            s = add_products(1u, own, add_products(0u, own, s));
            s = add_products(3u, own, add_products(2u, own, s));
            s = add_products(5u, own, add_products(4u, own, s));
            s = add_products(7u, own, add_products(6u, own, s));
        }
        workgroupBarrier();
        stash(0u, of_a, factors(x, of_a.inside & (i + of_a.depth < vec4u(args.k))));
        stash(1u, of_b, factors(y, of_b.inside & (i + of_b.depth < vec4u(args.k))));
        workgroupBarrier();
    }

    // One loop for all sixteen vectors keeps the shader, and its time to compile, small.
    var blocks = array(s.top_left, s.top_right, s.bottom_left, s.bottom_right);
    for (var i = 0u; i < 16u; i++) {
        let at = corner + own * 4u + vec2u(i / 4u % 2u, i / 8u) * (TILE / 2u);
        write_sums(start, at.y + i % 4u, at.x, 4u, blocks[i / 4u][i % 4u]);
    }
}

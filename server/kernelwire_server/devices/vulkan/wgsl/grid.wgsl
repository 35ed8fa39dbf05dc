// What every shader is told about its operands. Component i of a vec4u belongs to operand i.

// A word for each of 16 operands. Most kernels have four at most, and use only the first vector.
alias Places = array<vec4u, 4>;

const THREADS = 256u;
const LANES = vec4u(0u, 1u, 2u, 3u);

struct Dimension {
    steps: Places,
    size: u32,
}

struct Grid {
    first_group: u32,
    count: u32,  // The product of the dimensions' sizes.
    rank: u32,
    zero: u32,  // One that the compiler can't see.
    origins: Places,
    @size(128) args: Args,  // Each kernel declares its own.
    dimensions: array<Dimension, 32>,  // Innermost first.
}

@group(0) @binding(0) var<uniform> grid: Grid;

fn stepped(at: Places, by: u32, s: Places) -> Places {
    return Places(at[0] + by * s[0], at[1] + by * s[1], at[2] + by * s[2], at[3] + by * s[3]);
}

// Moves on to a row-major index in the dimensions from `first` up to `end`.
fn locate_between(start: Places, first: u32, end: u32, index: u32) -> Places {
    var at = start;
    var rest = index;
    for (var axis = first; axis + 1u < end; axis++) {
        let outer = rest / grid.dimensions[axis].size;
        at = stepped(at, rest - outer * grid.dimensions[axis].size, grid.dimensions[axis].steps);
        rest = outer;
    }
    return stepped(at, rest, grid.dimensions[end - 1u].steps);
}

// Where each operand keeps the element with this row-major index.
fn locate_all(index: u32) -> Places {
    return locate_between(grid.origins, 0u, grid.rank, index);
}

fn locate(index: u32) -> vec4u {
    return locate_all(index)[0];
}

// Whether four elements lie side by side and aligned, so that they can move as one vector.
fn is_vector(at: vec4u) -> bool {
    return all(at == (at.x & ~3u) + LANES);
}

const TEXTURE_SIDE = 256u;

fn texel(index: u32) -> vec3u {
    let row = index / TEXTURE_SIDE;
    return vec3u(index % TEXTURE_SIDE, row % TEXTURE_SIDE, row / TEXTURE_SIDE);
}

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

// Where each operand keeps the element with this row-major index.
fn locate(index: u32) -> vec4u {
    var at = grid.origins[0];
    var rest = index;
    for (var axis = 0u; axis + 1u < grid.rank; axis++) {
        let dimension = grid.dimensions[axis];
        let outer = rest / dimension.size;
        at += (rest - outer * dimension.size) * dimension.steps[0];
        rest = outer;
    }
    return at + rest * grid.dimensions[grid.rank - 1u].steps[0];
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

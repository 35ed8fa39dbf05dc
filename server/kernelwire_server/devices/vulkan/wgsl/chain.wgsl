// What a generated chain calls. chain.py adds `value_type`, the type of the chain's values;
// `DST`, the number of the operand after the sources; and `evaluate(at: Four, vectors: bool)`,
// which gives four values.

#include pairs.wgsl
#include comparisons.wgsl
#include integers.wgsl
#include floats.wgsl
#include transcendentals.wgsl

// Where four consecutive elements are.
alias Four = array<Places, 4>;

// From `index` on in the innermost `axes` dimensions. With `vectors`, the four share a row.
fn locate_four(start: Places, axes: u32, index: u32, vectors: bool) -> Four {
    let row = grid.dimensions[0];
    let p = locate_between(start, 0u, axes, index);
    if !vectors && axes > 1u && index % row.size + 4u > row.size {
        let q = locate_between(start, 0u, axes, index + 1u);
        let r = locate_between(start, 0u, axes, index + 2u);
        return Four(p, q, r, locate_between(start, 0u, axes, index + 3u));
    }
    let steps = row.steps;
    return Four(p, stepped(p, 1u, steps), stepped(p, 2u, steps), stepped(p, 3u, steps));
}

fn places_of(at: Four, operand: u32) -> vec4u {
    let i = operand / 4u;
    let j = operand % 4u;
    return vec4u(at[0][i][j], at[1][i][j], at[2][i][j], at[3][i][j]);
}

// q[i % 4]. Indexing by a variable would move the array out of registers.
fn lane_of(q: Quad, i: u32) -> Bits {
    let odd = (i & 1u) != 0u;
    return select(select(q[0], q[1], odd), select(q[2], q[3], odd), (i & 2u) != 0u);
}

// The elements at four places, from the vector that they are or that holds all of them. This has no
// branch, so the loads of all the sources are in flight together.
fn picked(q: Quad, at: vec4u) -> Quad {
    let x = lane_of(q, at.x);
    let same = at.x == at.y;
    return Quad(x, select(q[1], x, same), select(q[2], x, same), select(q[3], x, same));
}

// What gather and scatter share. A dispatch reaches one stretch of the lines that `index` points
// into, and leaves the indices outside it to the other dispatches.

struct Args {
    steps: vec4u,  // Along those lines.
    length: u32,  // Of a whole line.
    first: u32,  // Of the stretch.
    count: u32,
    // For scatter alone:
    stage: u32,
    positions: u32,  // The sources of each line.
    spacing: u32,  // Between them, in row-major order.
}

// Where an index points in the stretch. Outside it, this is at least `count`.
fn place_of(bits: Bits) -> u32 {
    let args = grid.args;
    let given = to_long(bits, index_type);
    let place = add_long(given, vec2u(select(0u, args.length, given.y >= SIGN), 0u));
    let low = select(place.x, select(~0u, 0u, place.y >= SIGN), place.y != 0u);
    return min(low, args.length - 1u) - args.first;
}

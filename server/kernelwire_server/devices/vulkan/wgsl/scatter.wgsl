// A thread takes one source. Of the sources that point at one place, the last is the winner, and
// it alone writes there. Each stage is a dispatch, and threads meet only in integer atomics whose
// outcome is the same in any order.

#include indexed.wgsl

const FORGET = 0u;
const CLAIM = 1u;
const MEASURE = 2u;
const ADD = 3u;
const WRITE = 4u;

#if adds
// Terms gather in the winner's tally: a long, and for floats the largest magnitude among them.
// Floats are summed in fixed point, with this many bits below that term's last. The long then has
// room for 2^24 terms.
const GUARD = 15u;

fn largest(tally: u32) -> u32 {
    return atomicLoad(&atomic_tallies[tally + 2u]);
}

// Zeros, infinities and NaN have no fixed point. Their tally only notes which signs came.
fn is_special(magnitude: u32) -> bool {
    return magnitude == 0u || magnitude >= INFINITY;
}

fn exponent(magnitude: u32) -> u32 {
    return max(magnitude >> 23u, 1u);
}

fn to_fixed(single: u32, top: u32) -> vec2u {
    let magnitude = single & ~SIGN;
    let digits = magnitude - ((exponent(magnitude) - 1u) << 23u);
    let below = exponent(top) - exponent(magnitude);
    let up = GUARD - min(below, GUARD);
    let down = min(below - min(below, GUARD), 31u);
    let fixed = vec2u((digits << up) >> down, (digits >> 1u) >> (31u - up));
    return select(fixed, negate_long(fixed), single >= SIGN);
}

fn from_fixed(sum: vec2u, top: u32) -> f32 {
    if is_special(top) {
        let opposed = top == INFINITY && sum.x == 3u;
        return bitcast<f32>(select(top | select(0u, SIGN, sum.x == 2u), NAN, opposed));
    }
    if all(sum == vec2u()) { return 0.0; }
    // Scaled in two steps, because the whole factor may be past float32's range.
    let scaled = long_to_single(sum, true) - ((23u + GUARD) << 23u);
    return bitcast<f32>(scaled) * bitcast<f32>(exponent(top) << 23u);
}

fn add(tally: u32, bits: Bits) {
    var term = to_long(bits, src_type);
    if is_float(src_type) {
        let single = to_single(bits, src_type);
        let top = largest(tally);
        if is_special(top) {
            let sign = select(1u, 2u, single >= SIGN);
            if (single & ~SIGN) == top { atomicOr(&atomic_tallies[tally], sign); }
            return;
        }
        term = to_fixed(single, top);
    }
    let before = atomicAdd(&atomic_tallies[tally], term.x);
    let high = add_long(term, vec2u(before, 0u)).y;
    if high != 0u { atomicAdd(&atomic_tallies[tally + 1u], high); }
}

fn total(tally: u32, old: Bits) -> Bits {
    let sum = vec2u(atomicLoad(&atomic_tallies[tally]), atomicLoad(&atomic_tallies[tally + 1u]));
    if is_float(dst_type) {
        return from_float(to_float(old, dst_type) + from_fixed(sum, largest(tally)), dst_type);
    }
    return from_long(add_long(to_long(old, dst_type), sum), dst_type);
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let number = (grid.first_group + group.x) * THREADS + thread;
    if number >= grid.count { return; }
    let start = locate(number);
    let place = place_of(index_load(start.x));
    if place >= args.count { return; }
    let at = start + place * args.steps;
    let position = number / args.spacing % args.positions;

    if args.stage == FORGET {
        atomicStore(&atomic_winners[at.w], 0u);
        return;
    }
    if args.stage == CLAIM {
        atomicMax(&atomic_winners[at.w], position);
        return;
    }
    let winner = atomicLoad(&atomic_winners[at.w]);
#if adds
    let tally = 3u * (number + (winner - position) * args.spacing);
    if args.stage == MEASURE {
        atomicMax(&atomic_tallies[tally + 2u], to_single(src_load(at.y), src_type) & ~SIGN);
    } else if args.stage == ADD {
        add(tally, src_load(at.y));
    } else if winner == position {
        dst_store(at.z, total(tally, dst_load(at.z)));
    }
#else
    if winner == position { dst_store(at.z, src_load(at.y)); }
#end
}

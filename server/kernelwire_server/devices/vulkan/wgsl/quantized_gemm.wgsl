// Floats times a quantized weight, whose layout `kernelwire.quantized` describes. The grid has a
// place for each row of `a` and each panel, and a thread makes one sum.

struct Args {
    bits: u32,
    lanes: u32,  // The panel's rows that aren't padding.
    k: u32,
    resumes: u32,
}

const PANEL = 16u;
const GROUP = 32u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let args = grid.args;
    let place = (grid.first_group + group.x) * (THREADS / PANEL) + thread / PANEL;
    let lane = thread % PANEL;
    if place >= grid.count || lane >= args.lanes { return; }
    let start = locate(place);
    let zero = f32(1u << (args.bits - 1u));
    var sum = 0.0f;
    if args.resumes != 0u { sum = bitcast<f32>(dst_load(start.w + lane).x); }
    for (var i = 0u; i < args.k; i += 4u) {
        let word = start.y + (i * args.bits / 32u * PANEL + lane) * 4u;
        let shift = vec4u(i * args.bits / 4u % 8u);
        let codes = (low_words(codes_load4(word + LANES)) >> shift) & vec4u((1u << args.bits) - 1u);
        let scale = bitcast<f32>(scales_load(start.z + i / GROUP * PANEL + lane).x << 16u);
        let x = select(vec4u(), low_words(a_load4(start.x + i + LANES)), i + LANES < vec4u(args.k));
        sum += dot(bitcast<vec4f>(x), (vec4f(codes) - zero) * scale);
    }
    dst_store(start.w + lane, Bits(bitcast<u32>(sum), 0u));
}

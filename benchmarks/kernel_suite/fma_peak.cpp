// Multiply-adds on registers alone: the rate that no float32 matrix product can pass.

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Enough independent sums to hide the latency of every multiply-add unit.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

extern "C" long flops_per_step() { return 2 * kLanes * kChains; }

// `factor` comes from the caller and the sum goes back, so that the compiler can skip nothing.
extern "C" float multiply_add(long steps, float factor) {
  Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = Vector{} + float(chain);
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (Vector& sum : sums) sum += sum * factor;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  float result = 0;
  for (int lane = 0; lane < kLanes; ++lane) result += total[lane];
  return result;
}

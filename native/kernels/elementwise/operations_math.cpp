// The loops of ops that are written with packs. Only 32-bit and 64-bit types have code of their
// own.
#include "kernels/elementwise/operations_math.h"

#include <algorithm>

#include "kernels/elementwise/transcendental.h"

namespace kw::KW_ISA {
namespace {

using Inputs = const std::byte* const*;

template <class P, auto function, size_t... I>
void run_packs(Inputs inputs, std::byte* out, int64_t pieces, Traffic traffic) {
  static_assert(sizeof(P) % kCacheLine == 0);
  const std::byte* const in[] = {inputs[I]...};
  const int64_t bytes = pieces * kPiece * sizeof(typename P::Lane);
  for (int64_t at = 0; at < bytes; at += sizeof(P)) {
    ((traffic.fetches(I) ? prefetch(in[I], at + kPrefetchDistance, sizeof(P)) : void()), ...);
    const P result = function(P::load_from(in[I] + at)...);
    if (traffic.stream) {
      alignas(kCacheLine) std::byte staged[sizeof(P)];
      result.store_to(staged);
      for (size_t i = 0; i < sizeof(P); i += kCacheLine) stream_line(out + at + i, staged + i);
    } else {
      if (traffic.fetches(Traffic::kOut)) prefetch(out, at + kPrefetchDistance, sizeof(P));
      result.store_to(out + at);
    }
  }
}

// The function is a template argument, so that it is inlined.
template <class P, P (*function)(P)>
constexpr Loop loop_of() {
  constexpr int8_t kSize = sizeof(typename P::Lane);
  return {run_packs<P, function, 0>, kSize, 1, {kSize}};
}

template <class P, P (*function)(P, P)>
constexpr Loop loop_of() {
  constexpr int8_t kSize = sizeof(typename P::Lane);
  return {run_packs<P, function, 0, 1>, kSize, 2, {kSize, kSize}};
}

// Four vectors keep a short formula busy. A long one has work enough, and too few registers.
template <class T>
using Wide = Pack<Vec<T>, 4>;
template <class T>
using Narrow = Pack<Vec<T>, std::max<int>(2, kCacheLine / kVectorBytes)>;

template <int kPower, class P>
KW_INLINE P raised(P x) {
  if constexpr (kPower < 0) {
    return 1 / raised<-kPower>(x);
  } else {
    return kPower == 1 ? x : kPower == 2 ? x * x : x * x * x;
  }
}

template <class P>
KW_INLINE P rsqrt(P x) {
  return 1 / math::sqrt(x);
}

template <class T>
void run_pow_scalar(Inputs inputs, std::byte* out, int64_t pieces, Traffic traffic) {
  using P = Wide<T>;
  if (pieces == 0) return;
  const T exponent = load<T>(inputs[1]);
  const Loop loop = exponent == 2      ? loop_of<P, raised<2, P>>()
                    : exponent == 3    ? loop_of<P, raised<3, P>>()
                    : exponent == 1    ? loop_of<P, raised<1, P>>()
                    : exponent == -1   ? loop_of<P, raised<-1, P>>()
                    : exponent == -2   ? loop_of<P, raised<-2, P>>()
                    : exponent == 0.5  ? loop_of<P, math::sqrt<P>>()
                    : exponent == -0.5 ? loop_of<P, rsqrt<P>>()
                                       : loop_of<Narrow<T>, math::pow<Narrow<T>>>();
  loop.run_pieces(inputs, out, pieces, traffic);
}

template <class T>
Loop float_loop(Op op) {
  using N = Narrow<T>;
  using W = Wide<T>;
  // clang-format off
  switch (op) {
    case Op::kFloor: return loop_of<N, math::floor<N>>();
    case Op::kCeil: return loop_of<N, math::ceil<N>>();
    case Op::kRound: return loop_of<N, math::round<N>>();
    case Op::kTrunc: return loop_of<N, math::trunc<N>>();
    case Op::kReciprocal: return loop_of<W, raised<-1, W>>();
    case Op::kSqrt: return loop_of<W, math::sqrt<W>>();
    case Op::kRsqrt: return loop_of<W, rsqrt<W>>();
    case Op::kPowScalar: return {run_pow_scalar<T>, sizeof(T), 2, {sizeof(T), sizeof(T)}};
    case Op::kExp: return loop_of<W, exponential<false, W>>();
    case Op::kExpm1: return loop_of<N, math::expm1<N>>();
    case Op::kLog: return loop_of<N, math::log<N>>();
    case Op::kLog1p: return loop_of<N, math::log1p<N>>();
    case Op::kLog2: return loop_of<N, math::log2<N>>();
    case Op::kSin: return loop_of<N, math::wave<false, N>>();
    case Op::kCos: return loop_of<N, math::wave<true, N>>();
    case Op::kTanh: return loop_of<W, math::tanh<W>>();
    case Op::kErf: return loop_of<N, math::erf<N>>();
    case Op::kSigmoid: return loop_of<W, math::sigmoid<W>>();
    case Op::kGelu: return loop_of<W, math::gelu<W>>();
    case Op::kGeluTanh: return loop_of<W, math::gelu_tanh<W>>();
    case Op::kSilu: return loop_of<W, math::silu<W>>();
    case Op::kPow: return loop_of<N, math::pow<N>>();
    case Op::kRemainder: return loop_of<N, math::remainder<N>>();
    default: return loop_of<N, math::floor_divide<N>>();
  }
  // clang-format on
}

// By repeated squaring, which wraps. To a negative power, all but 1 and -1 truncate to 0.
template <class P>
KW_INLINE P whole_power(P base, P exponent) {
  const auto is_negative = (exponent & P::kSign) != 0;
  P result = select(is_negative & (base != 1) & (base + 1 != 0), P(0), 1);
  P rest = select(is_negative, exponent & 1, exponent);
  do {
    result = select((rest & 1) != 0, result * base, result);
    base = base * base;
    rest = rest >> 1;
  } while (any(rest != 0));
  return result;
}

// Division by 0 gives 0, and the lowest number wraps when it is divided by -1.
constexpr auto whole_quotient = []<class T>(T a, T b) -> std::make_unsigned_t<T> {
  using Unsigned = std::make_unsigned_t<T>;
  const bool is_special = Unsigned(b) + 1 <= 1;
  const T divisor = is_special ? 1 : b;
  // Doubles divide 32-bit numbers well enough, and a vector at a time.
  const T truncated = sizeof(T) == 4 ? T(double(a) / divisor) : a / divisor;
  const T rest = a - truncated * divisor;
  return is_special ? Unsigned(a) * b : truncated - ((rest != 0) & ((rest ^ divisor) < 0));
};

constexpr auto whole_remainder = [](auto a, auto b) {
  const auto rest = a - whole_quotient(a, b) * b;
  return b == 0 ? 0 : rest;
};

template <class T>
Loop integer_loop(Op op) {
  using Unsigned = std::make_unsigned_t<T>;
  using N = Narrow<Unsigned>;
  if (op == Op::kPow) return loop_of<N, whole_power<N>>();
  return op == Op::kRemainder ? make_loop<Unsigned, whole_remainder, T, T>()
                              : make_loop<Unsigned, whole_quotient, T, T>();
}

[[gnu::noinline]] void run_widened(Inputs inputs, std::byte* out, int64_t pieces, Traffic traffic,
                                   Op op, DType dtype) {
  constexpr int64_t kMostPieces = 8;
  const DType wide = is_float(dtype) ? DType::kFloat32 : DType::kInt32;
  const Loop widen = cast_loop(dtype, wide), loop = math_loop(op, wide);
  const Loop narrow = cast_loop(wide, dtype);
  alignas(kCacheLine) std::byte staged[3][kMostPieces * kPiece * sizeof(float)];
  for (int64_t done = 0; done < pieces; done += kMostPieces) {
    const int64_t count = std::min(kMostPieces, pieces - done);
    const int64_t offset = done * kPiece * size_of(dtype);
    const std::byte* values[] = {staged[0], op == Op::kPowScalar ? inputs[1] : staged[1],
                                 staged[2]};
    for (int i = 0; i < loop.input_count; ++i) {
      const std::byte* from = inputs[i] + offset;
      if (values[i] == staged[i]) widen.run_pieces(&from, staged[i], count, {});
    }
    loop.run_pieces(values, staged[2], count, {});
    narrow.run_pieces(values + 2, out + offset, count, {traffic.stream});
  }
}

// A Loop has no state, so each op and dtype needs an entry point.
template <Op kOp, DType kDType>
void enter_widened(Inputs inputs, std::byte* out, int64_t pieces, Traffic traffic) {
  run_widened(inputs, out, pieces, traffic, kOp, kDType);
}

template <DType kDType>
Loop widened_loop(Op op) {
  constexpr int kFirst = int(is_float(kDType) ? Op::kFloor : Op::kPow);
  static constexpr auto kEntries = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&enter_widened<Op(kFirst + I), kDType>...};
  }(std::make_integer_sequence<int, int(Op::kFloorDivide) + 1 - kFirst>());
  constexpr int8_t kSize = size_of(kDType);
  const int8_t other_size = op == Op::kPowScalar ? sizeof(float) : kSize;
  return {
      kEntries[int(op) - kFirst], kSize, float_loop<float>(op).input_count, {kSize, other_size}};
}

}  // namespace

Loop math_loop(Op op, DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kUInt8: return widened_loop<DType::kUInt8>(op);
    case DType::kInt8: return widened_loop<DType::kInt8>(op);
    case DType::kInt16: return widened_loop<DType::kInt16>(op);
    case DType::kInt32: return integer_loop<int32_t>(op);
    case DType::kInt64: return integer_loop<int64_t>(op);
    case DType::kFloat16: return widened_loop<DType::kFloat16>(op);
    case DType::kBFloat16: return widened_loop<DType::kBFloat16>(op);
    case DType::kFloat32: return float_loop<float>(op);
    default: return float_loop<double>(op);
  }
  // clang-format on
}

}  // namespace kw::KW_ISA

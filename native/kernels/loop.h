// An elementwise function over contiguous arrays. Each op of an expression is a loop.
#pragma once

#include "core/expression.h"
#include "kernels/half.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {

// Loops are compiled for whole pieces only, so they have no scalar tails: Loop pads the rest.
inline constexpr int kPiece = 64;

// Where a loop's operands are. Prefetching one that is in the cache already only takes time.
struct Traffic {
  static constexpr int kOut = kMostOperands;

  bool stream = false;  // The output bypasses the cache.
  uint8_t cached = 0;   // A bit for each input, and bit kOut for the output.

  bool fetches(int operand) const { return !(cached >> operand & 1); }
};

struct Loop {
  void (*run_pieces)(const std::byte* const* inputs, std::byte* out, int64_t pieces, Traffic);
  int8_t out_size;
  int8_t input_count;
  int8_t input_sizes[kMostOperands];

  void operator()(const std::byte* const* inputs, std::byte* out, int64_t count,
                  bool stream = false) const;
};

// The loop that casts as PyTorch does, or that copies bits if the dtypes are the same.
Loop cast_loop(DType from, DType to);

// The loop of any other op, given its first two operands' dtypes. `check_nodes` has allowed them.
Loop loop_for(Op op, DType a, DType b);

// Shows a piece of input as C++ values: a Bool as 0 or 1, and a 16-bit float as a float.
template <class T>
struct InputPiece {
  const std::byte* data;

  KW_INLINE auto operator[](int i) const {
    if constexpr (std::is_same_v<T, Bool>) {
      return static_cast<uint8_t>(load<uint8_t>(data + i) != 0);
    } else {
      return load<T>(data + i * sizeof(T));
    }
  }
};

template <Half T>
struct InputPiece<T> {
  float values[kPiece];

  KW_INLINE explicit InputPiece(const std::byte* data) {
    for (int i = 0; i < kPiece; i += kLanes<float>) {
      store(values + i, load_as<Vec<float>, T>(data + i * sizeof(T)));
    }
  }

  KW_INLINE float operator[](int i) const { return values[i]; }
};

template <class Out, auto function, class... In>
KW_INLINE void compute_piece(std::byte* __restrict out, const InputPiece<In>&... inputs) {
  if constexpr (Half<Out>) {
    float values[kPiece];
    for (int i = 0; i < kPiece; ++i) values[i] = static_cast<float>(function(inputs[i]...));
    for (int i = 0; i < kPiece; i += kLanes<float>) {
      store_as<Out>(out + i * sizeof(Out), load<Vec<float>>(values + i));
    }
  } else {
    for (int i = 0; i < kPiece; ++i) {
      store(out + i * sizeof(Out), static_cast<Out>(function(inputs[i]...)));
    }
  }
}

template <class Out, auto function, class... In, size_t... I>
constexpr Loop make_loop(std::index_sequence<I...>) {
  constexpr auto run = [](const std::byte* const* inputs, std::byte* out, int64_t pieces,
                          Traffic traffic) {
    const bool stream = traffic.stream;
    const std::byte* in[] = {inputs[I]...};
    alignas(kCacheLine) std::byte staged[kPiece * sizeof(Out)];
    for (; pieces > 0; --pieces, out += sizeof staged, ((in[I] += kPiece * sizeof(In)), ...)) {
      ((traffic.fetches(I) ? prefetch_input(in[I], kPiece * sizeof(In)) : void()), ...);
      if (!stream && traffic.fetches(Traffic::kOut))
        prefetch(out, kPrefetchDistance, sizeof staged);
      compute_piece<Out, function, In...>(stream ? staged : out, InputPiece<In>{in[I]}...);
      if (!stream) continue;
      for (size_t i = 0; i < sizeof staged; i += kCacheLine) stream_line(out + i, staged + i);
    }
  };
  return {run, sizeof(Out), sizeof...(In), {sizeof(In)...}};
}

// The loop `out[i] = Out(function(in[i]...))`, which the compiler vectorises.
template <class Out, auto function, class... In>
constexpr Loop make_loop() {
  return make_loop<Out, function, In...>(std::index_sequence_for<In...>());
}

}  // namespace kw::KW_ISA

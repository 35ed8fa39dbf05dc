// Lets what is compiled for whole pieces run on any count of elements, at any alignment.
#pragma once

#include "kernels/loop.h"

namespace kw::KW_ISA {

// Runs one piece on copies. `loop` is a Loop, or has the same members.
template <int kMostInputs>
void run_padded(const auto& loop, const std::byte* const* inputs, std::byte* out, int64_t count) {
  alignas(kCacheLine) std::byte padded[kMostInputs + 1][kPiece * sizeof(uint64_t)];
  const std::byte* copies[kMostInputs];
  for (int i = 0; i < loop.input_count; ++i) {
    for (int line = 0; line < loop.input_sizes[i]; ++line) {
      std::memset(padded[i] + line * kPiece, 0, kPiece);  // Of a fixed size, it is a few stores.
    }
    std::memcpy(padded[i], inputs[i], count * loop.input_sizes[i]);
    copies[i] = loop.input_sizes[i] ? padded[i] : inputs[i];
  }
  loop.run_pieces(copies, padded[kMostInputs], 1, {});
  std::memcpy(out, padded[kMostInputs], count * loop.out_size);
}

template <int kMostInputs>
void run_ragged(const auto& loop, const std::byte* const* inputs, std::byte* out, int64_t count,
                bool stream) {
  const std::byte* in[kMostInputs];
  for (int i = 0; i < loop.input_count; ++i) in[i] = inputs[i];
  const auto advance = [&](int64_t done) {
    for (int i = 0; i < loop.input_count; ++i) in[i] += done * loop.input_sizes[i];
    out += done * loop.out_size;
    count -= done;
  };
  if (const int64_t ragged = bytes_to_next_line(out); stream && ragged > 0) {
    stream = ragged % loop.out_size == 0 && count >= 2 * kPiece;
    if (stream) {
      run_padded<kMostInputs>(loop, in, out, ragged / loop.out_size);
      advance(ragged / loop.out_size);
    }
  }
  if (count >= kPiece) loop.run_pieces(in, out, count / kPiece, {stream});
  advance(count - count % kPiece);
  if (count > 0) run_padded<kMostInputs>(loop, in, out, count);
}

}  // namespace kw::KW_ISA

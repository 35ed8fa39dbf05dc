#include "kernels/loop.h"

#include <algorithm>

namespace kw::KW_ISA {
namespace {

void run_padded(const Loop& loop, const std::byte* const* inputs, std::byte* out, int64_t count) {
  alignas(kCacheLine) std::byte padded[kMostInputs + 1][kPiece * sizeof(uint64_t)];
  const std::byte* copies[kMostInputs];
  for (int i = 0; i < loop.input_count; ++i) {
    for (int line = 0; line < loop.input_sizes[i]; ++line) {
      std::memset(padded[i] + line * kPiece, 0, kPiece);  // Of a fixed size, it is a few stores.
    }
    std::memcpy(padded[i], inputs[i], count * loop.input_sizes[i]);
    copies[i] = padded[i];
  }
  loop.run_pieces(copies, padded[kMostInputs], 1, false);
  std::memcpy(out, padded[kMostInputs], count * loop.out_size);
}

}  // namespace

void Loop::operator()(const std::byte* const* inputs, std::byte* out, int64_t count,
                      bool stream) const {
  const std::byte* in[kMostInputs];
  for (int i = 0; i < input_count; ++i) in[i] = inputs[i];
  const auto advance = [&](int64_t done) {
    for (int i = 0; i < input_count; ++i) in[i] += done * input_sizes[i];
    out += done * out_size;
    count -= done;
  };
  if (const int64_t ragged = bytes_to_next_line(out); stream && ragged > 0) {
    stream = ragged % out_size == 0 && count >= 2 * kPiece;
    if (stream) {
      run_padded(*this, in, out, ragged / out_size);
      advance(ragged / out_size);
    }
  }
  run_pieces(in, out, count / kPiece, stream);
  advance(count - count % kPiece);
  if (count > 0) run_padded(*this, in, out, count);
}

}  // namespace kw::KW_ISA

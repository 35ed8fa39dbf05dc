// The kernels of each instruction set, and the choice between them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/context.h"
#include "core/expression.h"

namespace kw {

// Thrown by `require`. `tag` tells its caller which check it was.
struct OutOfRange {
  int64_t tag, value, low, high;
};

enum class Metric { kDot, kCosine, kSquaredDistance };

// Rows of a table, each to be scored against each query.
struct Scoring {
  static constexpr int64_t kPadding = 16, kMostQueries = 16;

  DType dtype;  // Of the rows: float32 or a 16-bit float.
  Metric metric;
  int64_t width;
  std::span<const std::byte* const> rows;
  // Each has zeros up to a multiple of kPadding, and for the cosine a length of 1.
  std::span<const float* const> queries;
  float* scores;  // All the rows' for the first query, and so on.
};

// As `kernelwire.quantized` lays it out.
struct QuantizedWeight {
  static constexpr int kPanel = 16, kGroup = 32;

  const std::byte *codes, *scales;
  int bits;
  int64_t groups;  // In each row.
};

// A weight in panels of filters, as `[groups, panels, *kernel, channels, kPanel]`, and how it moves
// over an image. Pairs are the height's and the width's.
struct Convolution {
  static constexpr int kPanel = 16;
  static constexpr size_t kOptions = 6;  // The last three pairs.

  const std::byte* weight;
  int64_t groups, kernel[2], channels;
  bool is_depthwise;  // It has one group, in which each filter has a channel of its own.
  int64_t stride[2], dilation[2], padding[2];
};

// Engine has checked the arguments: destinations are not empty, and are contiguous except that of
// `copy`; an axis counts from the first dimension.
struct Kernels {
  void (*copy)(const Context&, const View& src, const View& dst);
  void (*elementwise)(const Context&, const Expression& expression, const View& dst);
  // A line is not empty either.
  void (*reduce)(const Context&, const Expression& expression, const View& dst, Reduction op,
                 int count);
  void (*scan)(const Context&, const View& src, const View& dst, int axis, bool multiplies);
  void (*softmax)(const Context&, const View& src, const View& dst, int axis);
  void (*normalize)(const Context&, const View& src, const View& weight, const View& bias,
                    const View& eps, const View& dst, int count, bool centred);
  // `then` may be null. Otherwise its first source is `dst`, and the depth is not 0.
  void (*gemm)(const Context&, const View& a, const View& b, const View& dst,
               const Expression* then);
  // `then` is as in `gemm`. The rows of `a` are contiguous, and not empty.
  void (*quantized_gemm)(const Context&, const View& a, const QuantizedWeight& weight,
                         const View& dst, const Expression* then);
  // `then` is as in `gemm`. Each pixel of `src` is contiguous, and it may have none.
  void (*convolve)(const Context&, const Convolution& convolution, const View& src, const View& dst,
                   const Expression* then);
  void (*attention)(const Context&, const View& q, const View& k, const View& v, const View& mask,
                    const View& scale, const View& dst, bool causal);
  // In these two, neither `src` nor `index` is empty.
  void (*gather)(const Context&, const View& src, const View& index, const View& dst, int axis);
  void (*scatter)(const Context&, const View& index, const View& src, const View& dst, int axis,
                  bool adds);
  void (*topk)(const Context&, const View& src, const View& values, const View& indices, int axis,
               bool largest);
  void (*sort)(const Context&, const View& src, const View& values, const View& indices, int axis,
               bool descending);
  void (*search)(const Context&, const View& sorted, const View& values, const View& dst,
                 bool right);
  void (*require)(const Context&, const View& values, int64_t low, int64_t high, int64_t tag);
  // A pair's score doesn't depend on the other rows and queries.
  void (*score)(const Scoring& scoring);
};

struct Isa {
  std::string_view name;
  const Kernels* kernels;
};

// Those that this processor can run, slowest first.
std::vector<Isa> supported_isas();

// The one that KERNELWIRE_ISA names, or else the fastest. Throws std::invalid_argument.
Isa chosen_isa();

}  // namespace kw

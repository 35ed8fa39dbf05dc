// The kernels of each instruction set, and the choice between them.
#pragma once

#include <string_view>
#include <vector>

#include "core/context.h"
#include "core/view.h"

namespace kw {

enum class BinaryOp { kAdd, kSub, kMul, kDiv, kEq, kNe, kLt, kLe, kGt, kGe };

constexpr bool is_comparison(BinaryOp op) { return op >= BinaryOp::kEq; }

// Engine has checked the arguments: destinations are not empty, and are contiguous except that of
// `copy`; an axis counts from the first dimension.
struct Kernels {
  void (*copy)(const Context&, const View& src, const View& dst);
  void (*scan)(const Context&, const View& src, const View& dst, int axis);
  void (*select)(const Context&, const View& condition, const View& a, const View& b,
                 const View& dst);
  void (*gemm)(const Context&, const View& a, const View& b, const View& dst);
  void (*binary)(const Context&, const View& a, const View& b, const View& dst, BinaryOp op);
  void (*softmax)(const Context&, const View& src, const View& dst, int axis);
  void (*topk)(const Context&, const View& src, const View& values, const View& indices, int axis,
               bool largest);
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

// What a session holds under a name.
#pragma once

#include <optional>

#include "state/storage.h"

namespace kw {

// What a name or a receipt costs beside its elements, charged to the memory limit.
inline constexpr int64_t kEntryBytes = 1024;

// All of a tensor but its elements, as `TensorSpec` in Python.
struct Spec {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  std::string device;
  bool texture = false;
  std::optional<int64_t> max_rows = {}, keep_last = {};
  int64_t first_index = 0;
  std::string model = {}, table = {};

  // These throw std::invalid_argument for a negative size or an overflow.
  int64_t row_bytes() const;
  int64_t bytes() const;
  // The index of the next row.
  int64_t end() const { return checked_sum(first_index, shape.at(0)); }
};

// What a follower that was away needs to know of a named tensor.
struct History {
  struct Cut {
    int64_t number, index;
  };

  int64_t identity = 0;   // Differs between a tensor and a later one with the same name.
  std::vector<Cut> cuts;  // Each truncation that no later one went below.

  int64_t truncations() const { return cuts.empty() ? 0 : cuts.back().number; }
  void note_truncation(int64_t index);
  // Where a follower at `index` goes on, if it has seen only so many truncations.
  int64_t rewound(int64_t index, int64_t truncations_seen) const;
};

// One version of a named tensor, or a result. Once it is shared it never changes.
//
// A named tensor is contiguous. Its versions share their storage, which may also hold forgotten
// rows before the window and truncated ones after it.
struct Tensor {
  Spec spec;
  Window window;
  History history = {};
  std::shared_ptr<Reservation> charge = {};
  std::optional<std::vector<int64_t>> strides = {};  // Only a result has them.
  std::shared_ptr<Pin> pin = {};                     // Of a result that views a named tensor.

  bool is_result() const { return strides.has_value(); }
  // Whether it can take rows, so that its length is left to run time.
  bool grows() const { return !is_result() && !spec.shape.empty() && !spec.texture; }
};

using TensorPtr = std::shared_ptr<const Tensor>;

// Appends all that code is compiled for, and the sizes that it takes at run time.
void describe(const Tensor* tensor, std::string& layout, std::vector<int64_t>& sizes);

}  // namespace kw

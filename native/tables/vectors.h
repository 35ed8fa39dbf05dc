// Checked access to single elements, for primitives that follow what they read.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/primitives.h"

namespace kw::tables {

template <class T>
class Vector {
 public:
  explicit Vector(const View& view)
      : data_(view.data), size_(view.shape[0]), step_(view.strides[0] * sizeof(T)) {
    constexpr DType kDType = std::is_integral_v<T> ? DType::kInt64 : DType::kFloat64;
    require(view.rank == 1 && view.dtype == kDType, "a table's vector has another layout");
  }

  int64_t size() const { return size_; }
  T operator[](int64_t at) const {
    T value;
    std::memcpy(&value, address(at), sizeof value);
    return value;
  }
  void set(int64_t at, T value) const { std::memcpy(address(at), &value, sizeof value); }

  Vector part(int64_t start, int64_t count, int64_t step) const {
    Vector made = *this;
    made.data_ = address(start), address(start + (count - 1) * step);
    made.size_ = count, made.step_ *= step;
    return made;
  }
  template <size_t kCount>
  std::array<T, kCount> first() const {
    std::array<T, kCount> values;
    address(kCount - 1);
    for (size_t i = 0; i < kCount; ++i) std::memcpy(&values[i], data_ + i * step_, sizeof(T));
    return values;
  }
  void prefetch() const {
    for (int64_t at = 0, last = (size_ - 1) * step_; at < last + 64; at += 64) {
      __builtin_prefetch(data_ + std::min(at, last));
      asm volatile("");  // Or GCC drops the loop, as having no effect.
    }
  }

 private:
  std::byte* address(int64_t at) const {
    require(0 <= at && at < size_, "a table's place is out of range");
    return data_ + at * step_;
  }

  std::byte* data_;
  int64_t size_, step_;
};

// Changes a named tensor in place, and notes each old value in the transaction's journal.
template <class T>
class Editor {
 public:
  // The last four views are the journal's places, rows and flag, and then the tensor.
  explicit Editor(Views views)
      : places_(views.last(4)[0]),
        rows_(views.last(4)[1]),
        target_(views.back()),
        unused_(places_.size()) {
    const View& filled = views.last(4)[2];
    require(filled.size() == 1, "a journal has one flag");
    for (int64_t i = 0; i < unused_; ++i) note(i, 0);
    *filled.data = std::byte{1};
  }

  // An undo goes through the journal from its start, so the oldest value lies last.
  void set(int64_t at, T value) {
    note(--unused_, at);
    target_.set(at, value);
  }

 private:
  void note(int64_t entry, int64_t at) {
    rows_.set(entry, target_[at]);
    places_.set(entry, at);
  }

  const Vector<int64_t> places_;
  const Vector<T> rows_, target_;
  int64_t unused_;
};

// Calls `body(i)` for each `i` below `count`. Throws Stopped.
template <class Body>
void for_each(int64_t count, const Cancel& cancel, Body body) {
  constexpr int64_t kBetweenChecks = 4096;
  for (int64_t i = 0; i < count; ++i) {
    if (i % kBetweenChecks == kBetweenChecks - 1) cancel.throw_if_stopped();
    body(i);
  }
}

}  // namespace kw::tables

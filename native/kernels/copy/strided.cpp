#include "kernels/copy/strided.h"

#include <algorithm>

#include "kernels/memory.h"

namespace kw::KW_ISA {
namespace {

// Fewer elements than this are moved sooner than a shuffle is planned.
constexpr int64_t kWorthAShuffle = 2048;
// The ragged ends of a shorter run would be a large part of it.
constexpr int64_t kShortestStreamedRun = 8 * kCacheLine;

template <class T>
KW_INLINE void fill(std::byte* to, T value, int64_t count) {
  using Short = Vec<T, 16 / sizeof(T)>;
  const int64_t bytes = count * sizeof(T);
  const auto fill_with = [&](auto values) {
    const int64_t last = bytes - sizeof values;
    for (int64_t i = 0; i < last; i += sizeof values) store(to + i, values);
    store(to + last, values);
  };
  if (bytes >= kVectorBytes) return fill_with(splat<Vec<T>>(value));
  if (bytes >= 16) return fill_with(splat<Short>(value));
  fill_with(value);
}

template <class T>
KW_INLINE void move_elements(std::byte* to, int64_t to_stride, const std::byte* from,
                             int64_t from_stride, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) store(to + i * to_stride, load<T>(from + i * from_stride));
}

}  // namespace

Strided::Strided(const View& view) : view_(view), item_size_(view.item_size()) {
  collapse(&view_, 1);
  const int last = view_.rank - 1;
  const int64_t run = view_.shape[last];
  stride_ = view_.strides[last] * item_size_;
  row_step_ = last > 0 ? view_.strides[last - 1] * item_size_ : 0;
  limit_ = view_.data + item_size_;
  for (int d = 0; d <= last; ++d) {
    limit_ += (view_.shape[d] - 1) * std::max<int64_t>(view_.strides[d], 0) * item_size_;
  }
  const bool short_rows = run * item_size_ < Shuffle::kWidth;
  cell_ = short_rows ? CellLayout{item_size_, run, stride_, row_step_}
                     : CellLayout{item_size_, 1, 0, stride_};
  const bool has_gaps = stride_ != item_size_ && stride_ != 0;
  if ((short_rows || has_gaps) && view_.size() >= kWorthAShuffle) shuffle_ = Shuffle(cell_);
}

int64_t Strided::period() const { return view_.size(view_.strides[0] == 0 ? 1 : 0, view_.rank); }

int64_t Strided::cost() const {
  const int64_t run = view_.shape[view_.rank - 1];
  const int64_t gap_per_row = std::min(std::abs(row_step_), kCacheLine);
  return std::clamp(std::max(std::abs(stride_), gap_per_row / run), item_size_, kCacheLine);
}

int64_t Strided::footprint() const {
  int64_t distinct = 1;
  for (int d = 0; d < view_.rank; ++d) distinct *= view_.strides[d] == 0 ? 1 : view_.shape[d];
  return distinct * cost();
}

std::byte* Strided::find_in_row(int64_t first, int64_t count) const {
  const int last = view_.rank - 1;
  if (count > view_.shape[last]) return nullptr;
  int64_t offset = first % view_.shape[last];
  if (offset + count > view_.shape[last]) return nullptr;
  for (int d = last - 1; d >= 0; --d) {
    first /= view_.shape[d + 1];
    offset += first % view_.shape[d] * view_.strides[d];
  }
  return view_.data + offset * item_size_;
}

// Calls `visitor(address, rows, run, done)` for whole rows that are evenly spaced, and for the
// parts of rows at both ends. `done` is the number of elements before them.
template <class Visitor>
KW_INLINE void Strided::for_each_rows(int64_t first, int64_t count, Visitor visitor) const {
  const int last = view_.rank - 1;
  const int64_t run = view_.shape[last];
  int64_t index[kMaxRank];
  int64_t offset = 0;  // Of the current row.
  for (int d = last; d > 0; --d) {
    index[d] = first % view_.shape[d];
    first /= view_.shape[d];
  }
  index[0] = first;
  for (int d = 0; d < last; ++d) offset += index[d] * view_.strides[d];

  for (int64_t done = 0, column = index[last];; column = 0) {
    const int64_t left = count - done;
    const int64_t length = std::min(run - column, left);
    int64_t rows = 1;
    if (length == run && last > 0) {
      rows = view_.shape[last - 1] - index[last - 1];
      if (rows * run > left) rows = left / run;
    }
    visitor(view_.data + offset * item_size_ + column * stride_, rows, length, done);
    done += rows * length;
    if (done == count) return;
    for (int d = last - 1;; --d, rows = 1) {
      offset += rows * view_.strides[d];
      if ((index[d] += rows) < view_.shape[d]) break;
      offset -= std::exchange(index[d], 0) * view_.strides[d];
    }
  }
}

template <class T>
void Strided::gather_cells(const std::byte* from, int64_t cells, std::byte* to) const {
  const auto [size, run, stride, step] = cell_;
  for (int64_t done = 0; done < cells; ++done) {
    // Going backwards, the cells that a shuffle can't reach are the first ones.
    if (done == 0 || step < 0) {
      done += shuffle_.gather(from + done * step, limit_, cells - done, to + done * run * size);
      if (done == cells) return;
    }
    for (int64_t i = 0; i < run; ++i) {
      store(to + (done * run + i) * sizeof(T), load<T>(from + done * step + i * stride));
    }
  }
}

template <class T>
void Strided::gather_rows(const std::byte* from, int64_t rows, int64_t run, std::byte* to) const {
  const int64_t stride = stride_, step = row_step_, bytes = run * sizeof(T);
  const auto each_row = [&](auto move) {
    for (int64_t row = 0; row < rows; ++row) move(to + row * bytes, from + row * step);
  };
  if (shuffle_ && cell_.run > 1 && run == cell_.run) {
    gather_cells<T>(from, rows, to);
  } else if (shuffle_ && cell_.run == 1) {
    each_row([&](std::byte* out, const std::byte* in) { gather_cells<T>(in, run, out); });
  } else if (stride == sizeof(T)) {
    each_row([&](std::byte* out, const std::byte* in) { copy_bytes(out, in, bytes); });
  } else if (stride == 0) {
    each_row([&](std::byte* out, const std::byte* in) { fill(out, load<T>(in), run); });
  } else {
    each_row([&](std::byte* out, const std::byte* in) {
      move_elements<T>(out, sizeof(T), in, stride, run);
    });
  }
}

void Strided::gather(int64_t first, int64_t count, std::byte* to) const {
  const auto move = visit_bits(item_size_, []<class T>() { return &Strided::gather_rows<T>; });
  for_each_rows(first, count, [&](const std::byte* from, int64_t rows, int64_t run, int64_t done) {
    (this->*move)(from, rows, run, to + done * item_size_);
  });
}

void Strided::scatter(int64_t first, int64_t count, const std::byte* from, bool stream) const {
  const int64_t size = item_size_, stride = stride_, step = row_step_;
  for_each_rows(first, count, [&](std::byte* to, int64_t rows, int64_t run, int64_t done) {
    const int64_t bytes = run * size;
    const auto each_row = [&, start = from + done * size](auto move) {
      for (int64_t row = 0; row < rows; ++row) move(to + row * step, start + row * bytes);
    };
    if (stride != size) {
      visit_bits(size, [&]<class T>() {
        each_row([&](std::byte* out, const std::byte* in) {
          move_elements<T>(out, stride, in, sizeof(T), run);
        });
      });
    } else if (stream && bytes >= kShortestStreamedRun) {
      each_row([&](std::byte* out, const std::byte* in) { stream_bytes(out, in, bytes); });
    } else {
      each_row([&](std::byte* out, const std::byte* in) { copy_bytes(out, in, bytes); });
    }
  });
}

}  // namespace kw::KW_ISA

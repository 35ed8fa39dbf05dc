// Writes or adds elements, or whole rows, to the places that indices name.
//
// Only the elements of one line along the axis can meet. So threads take whole lines and go through
// them in order, which needs no atomics and gives one result on any number of threads.
#include <algorithm>

#include "kernels/indexing/places.h"
#include "kernels/kernels.h"
#include "kernels/split.h"

namespace kw::KW_ISA {
namespace {

constexpr int64_t kElementsBetweenChecks = 1 << 16;
// Threads that took thinner slices of the same rows would fight over cache lines.
constexpr int64_t kThinnestSlice = 4 * kCacheLine;
constexpr int64_t kMostCellsAhead = 16;

constexpr auto replace = [](auto, auto value) { return value; };
constexpr auto add = [](auto old, auto value) { return old + value; };
constexpr auto either = [](auto old, auto value) { return (old | value) != 0; };

// Combines `count` cells of `cell` values with those at `to + offsets[i]`.
using Combine = void (*)(std::byte* to, const int64_t* offsets, const std::byte* values,
                         int64_t count, int64_t cell);

template <class T, auto function>
void combine_cells(std::byte* __restrict to, const int64_t* offsets,
                   const std::byte* __restrict values, int64_t count, int64_t cell) {
  const auto combine = [](std::byte* place, const std::byte* value) {
    store(place, static_cast<T>(function(load<T>(place), load<T>(value))));
  };
  if (cell == 1) {
    for (int64_t i = 0; i < count; ++i) combine(to + offsets[i], values + i * sizeof(T));
    return;
  }
  for (int64_t i = 0; i < count; ++i, values += cell * sizeof(T)) {
    std::byte* row = to + offsets[i];
    for (int64_t j = 0; j < cell; ++j) combine(row + j * sizeof(T), values + j * sizeof(T));
  }
}

Combine combine_for(DType dtype, bool adds) {
  if (adds && dtype == DType::kBool) return combine_cells<uint8_t, either>;
  if (adds && dtype == DType::kFloat32) return combine_cells<float, add>;
  if (adds && dtype == DType::kFloat64) return combine_cells<double, add>;
  return visit_bits(size_of(dtype), [adds]<class T>() -> Combine {
    return adds ? combine_cells<T, add> : combine_cells<T, replace>;
  });
}

void scatter_in_order(const Context& context, const View& index, const View& src, const View& dst,
                      int axis, Combine combine) {
  const Places places(context, dst, index, axis);
  const Source values(context, src, dst.dtype);
  const int64_t cell = places.cell(), cells = index.size() / cell, size = dst.item_size();
  // One step takes several cells, or a piece of one.
  const int64_t piece = std::min(cell, values.block());
  const int64_t step =
      cell == 1 ? Places::kBlock
                : std::clamp<int64_t>(kPrefetchDistance / (cell * size), 1, kMostCellsAhead);
  Reader index_reader(places.indices()), value_reader(values);
  int64_t offsets[Places::kBlock];
  int64_t unchecked = 0;
  for (int64_t first = 0; first < cells; first += Places::kBlock) {
    const int64_t found = std::min(Places::kBlock, cells - first);
    places.find(index_reader, first, found, offsets);
    for (int64_t i = 0; i < found; i += step) {
      const int64_t count = std::min(step, found - i);
      for (int64_t next = i + step; next < std::min(i + 2 * step, found); ++next) {
        prefetch(dst.data, offsets[next], std::min(piece * size, kPrefetchDistance));
      }
      values.prefetch((first + i + step) * cell, count * piece);
      for (int64_t done = 0; done < cell; done += piece) {
        const int64_t length = std::min(piece, cell - done);
        combine(dst.data + done * size, offsets + i,
                value_reader.read((first + i) * cell + done, count * length), count, length);
        if ((unchecked += count * length) < kElementsBetweenChecks) continue;
        context.throw_if_stopped();
        unchecked = 0;
      }
    }
  }
}

View sliced(View view, int dim, int64_t begin, int64_t end) {
  view.data += begin * view.strides[dim] * view.item_size();
  view.shape[dim] = end - begin;
  return view;
}

void scatter_in_slices(const Context& context, const View& index, const View& src, const View& dst,
                       int axis, bool adds) {
  const int workers = workers_for(context, index.size() * 3.0 * dst.item_size());
  int dim = axis;
  int64_t slices = 1;
  for (int d = 0; d < dst.rank && slices < workers; ++d) {
    if (d == axis || dst.shape[d] == 1) continue;
    // Slices before the axis are contiguous, and several for each worker even out a late start.
    const int64_t row_bytes = dst.size(d, dst.rank) * dst.item_size();
    const int64_t wanted =
        d < axis ? 4 * workers : std::min<int64_t>(workers, row_bytes / kThinnestSlice);
    if (const int64_t possible = std::min(wanted, dst.shape[d]); possible > slices) {
      dim = d;
      slices = possible;
    }
  }
  const Combine combine = combine_for(dst.dtype, adds);
  if (slices == 1) return scatter_in_order(context, index, src, dst, axis, combine);
  const int64_t length = dst.shape[dim];
  context.parallel_for(slices, workers, [&](int64_t slice, int) {
    const int64_t begin = length * slice / slices, end = length * (slice + 1) / slices;
    scatter_in_order(context, sliced(index, dim, begin, end), sliced(src, dim, begin, end),
                     sliced(dst, dim, begin, end), axis, combine);
  });
}

}  // namespace

void scatter(const Context& context, const View& index, const View& src, const View& dst, int axis,
             bool adds) {
  if (!adds || !is_half(dst.dtype)) return scatter_in_slices(context, index, src, dst, axis, adds);
  const Buffer memory = context.scratch(dst.size() * sizeof(float));
  View sums = dst.contiguous_at(memory.data());
  sums.dtype = DType::kFloat32;
  copy(context, dst, sums);
  scatter_in_slices(context, index, src, sums, axis, adds);
  copy(context, sums, dst);
}

}  // namespace kw::KW_ISA

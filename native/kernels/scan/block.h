// Running sums and totals of one contiguous block. scan.cpp decides who scans which block.
#pragma once

#include <algorithm>

#include "kernels/half.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {

// `rows` × `width` elements, summed down the columns.
struct ScanBlock {
  const std::byte* in;
  std::byte* out;
  int64_t rows;
  int64_t width;
  // Where later input lies. It is prefetched in step with the work: a burst would stall.
  const std::byte* upcoming;
};

template <class V>
struct Prefix {
  V sums;   // Lane `i` holds the sum of lanes 0 to `i`.
  V total;  // In every lane.
};

// Shifts are cheap only within each 16 bytes, so those parts are scanned first and then joined.
template <auto add, int kStep = 1, class V>
KW_INLINE Prefix<V> prefix(V sums, V total = V{}) {
  constexpr int kCount = kLanesOf<V>, kPart = 16 / sizeof(LaneOf<V>);
  if constexpr (kStep < kPart) {
    constexpr auto shifted = [](int i) {
      return i % kPart >= kStep ? i - kStep : kCount + i + kPart - kStep;
    };
    sums = add(sums, shuffle<shifted>(sums, V{}));
    constexpr auto last_of_part = [](int i) { return i | (kPart - 1); };
    return prefix<add, 2 * kStep>(sums, shuffle<last_of_part>(sums, sums));
  } else if constexpr (kStep < kCount) {
    return prefix<add, 2 * kStep>(add(sums, raise_lanes<kStep>(total)),
                                  add(total, exchange_lanes<kStep>(total)));
  } else {
    return {sums, total};
  }
}

// T is the type of the input and the output. Signed integers are summed as unsigned ones.
//
// The state of a scan is a vector of sums for each group of columns. The last group overlaps the
// one before it, unless it is the only one. With one column, every lane holds its sum.
//
// With `kMultiplies` the sums are products. Those are never regrouped, since a group could overflow
// where the running product does not, and turn an earlier 0 into NaN.
template <class T, bool kMultiplies = false>
class BlockScan {
 public:
  static int64_t state_bytes(int64_t width) { return ceil_div(width, kGroup) * kVectorBytes; }

  static void clear(std::byte* state, int64_t bytes) {
    for (int64_t slot = 0; slot < bytes; slot += kVectorBytes) store(state + slot, empty());
  }

  // Scans `slices` blocks that follow each other, each from a cleared state.
  static void scan_slices(ScanBlock block, int64_t slices) {
    const int64_t bytes = block.rows * block.width * sizeof(T);
    const auto each_slice = [&](auto scan_one) {
      for (; slices > 0; --slices, block = skip(block, bytes)) scan_one();
    };
    if (block.width == 1) return each_slice([&] { scan_line(block, empty()); });
    if (block.width < kGroup)
      return each_slice([&] { scan_narrow(block, slices * bytes, empty()); });
    each_slice([&] {
      for_each_group(block.width,
                     [&](int64_t at, int64_t) { scan_group(skip(block, at), empty()); });
    });
  }

  // Scans a block from `state`, and leaves there what the next block starts from.
  static void scan(const ScanBlock& block, std::byte* state) {
    if (block.width == 1) return store(state, scan_line(block, load<Sums>(state)));
    if (block.width < kGroup && kMultiplies) {
      const int64_t bytes = block.rows * block.width * sizeof(T);
      return store(state, scan_narrow(block, bytes, load<Sums>(state)));
    }
    if (block.width < kGroup) return store(state, scan_narrow_in_pairs(block, load<Sums>(state)));
    if (block.width < 8 * kGroup) return scan_groups(block, state);
    for (int64_t row = 0; row < block.rows; ++row) {
      add_row(skip(block, row * block.width * sizeof(T)), state);
    }
  }

  // Adds a block's column totals to `state`. With one column, `rows` is a multiple of kGroup.
  static void total(const std::byte* in, int64_t rows, int64_t width, std::byte* state) {
    const auto add_to = [&](int64_t slot, Sums sums) {
      store(state + slot, add(load<Sums>(state + slot), sums));
    };
    if (width == 1) {
      add_to(0, prefix<add>(total_group(in, rows / kGroup, kGroup)).total);
    } else if (width < kGroup) {
      const int64_t whole = rows - (kGroup - 1) / width;
      add_to(0, total_group(in, whole, width));
      for (int64_t row = whole; row < rows; ++row) {
        add_to(0, read_first(in + row * width * sizeof(T), width));
      }
    } else {
      for_each_group(width, [&](int64_t at, int64_t slot) {
        add_to(slot, total_group(in + at, rows, width));
      });
    }
  }

  // Adds rows that lie `step` bytes apart to `state`, in order, and writes each sum unless `out` is
  // null. A few rows share each visit to the state. `width` is at least kGroup.
  static void add_rows(const std::byte* in, std::byte* out, int64_t rows, int64_t width,
                       int64_t step, std::byte* state) {
    const auto add_some = [&](int64_t first, int count,
                              bool writes) __attribute__((always_inline)) {
      for_each_group(width, [&](int64_t at, int64_t slot) __attribute__((always_inline)) {
        Sums sums = load<Sums>(state + slot);
        for (int i = 0; i < count; ++i) {
          sums = add(sums, read(in + (first + i) * step + at));
          if (writes) store_as<Plain>(out + (first + i) * step + at, sums);
        }
        store(state + slot, sums);
      });
    };
    int64_t row = 0;
    for (; out && row + 4 <= rows; row += 4) add_some(row, 4, true);
    for (; !out && row + 4 <= rows; row += 4) add_some(row, 4, false);
    for (; row < rows; ++row) add_some(row, 1, out != nullptr);
  }

  static void add_totals(const std::byte* totals, int64_t bytes, std::byte* state) {
    for (int64_t slot = 0; slot < bytes; slot += kVectorBytes) {
      store(state + slot, add(load<Sums>(state + slot), load<Sums>(totals + slot)));
    }
  }

 private:
  static constexpr bool kIsBool = std::is_same_v<T, Bool>;
  using Plain = std::conditional_t<kIsBool, uint8_t, T>;
  using Sum = std::conditional_t<Half<T>, float, std::conditional_t<Floating<T>, double, Plain>>;
  using Sums = Vec<Sum>;
  static constexpr int64_t kGroup = kLanes<Sum>;
  static constexpr int64_t kGroupBytes = kGroup * sizeof(T);
  static constexpr int kRun = 8;  // Vectors.
  static constexpr int64_t kRunBytes = kRun * kGroupBytes;

  static constexpr auto add = []<class V>(V a, V b) -> V {
    if constexpr (kIsBool) {
      return kMultiplies ? a & b : a | b;
    } else if constexpr (kMultiplies && std::is_integral_v<V>) {
      return uint64_t{a} * b;  // Narrow ones would be promoted to int, which may not overflow.
    } else {
      return kMultiplies ? a * b : a + b;
    }
  };

  KW_INLINE static Sums empty() { return splat<Sums>(kMultiplies); }

  KW_INLINE static ScanBlock skip(const ScanBlock& block, int64_t bytes) {
    return {block.in + bytes, block.out + bytes, block.rows, block.width, block.upcoming + bytes};
  }

  KW_INLINE static Sums read(const std::byte* in) {
    if constexpr (kIsBool) {
      return Sums(load<Sums>(in) != 0) & 1;
    } else {
      return load_as<Sums, T>(in);
    }
  }

  KW_INLINE static Sums read_first(const std::byte* in, int64_t count) {
    std::byte padded[kGroupBytes] = {};
    copy_bytes<kGroupBytes / 2>(padded, in, count * sizeof(T));
    return read(padded);
  }

  KW_INLINE static void write_first(std::byte* out, Sums sums, int64_t count) {
    std::byte padded[kGroupBytes];
    store_as<Plain>(padded, sums);
    copy_bytes<kGroupBytes / 2>(out, padded, count * sizeof(T));
  }

  // Scanning several vectors before any of them meets the carry keeps the processor busy.
  template <int kVectors>
  KW_INLINE static Sums scan_vectors(const std::byte* in, std::byte* out, Sums carry) {
    Prefix<Sums> parts[kVectors];
    for (int i = 0; i < kVectors; ++i) parts[i] = prefix<add>(read(in + i * kGroupBytes));
    for (int i = 0; i < kVectors; ++i) {
      store_as<Plain>(out + i * kGroupBytes, add(carry, parts[i].sums));
      carry = add(carry, parts[i].total);
    }
    return carry;
  }

  // A vector's own sums wait in memory for a run's time before they meet the carry. That makes two
  // short chains of dependent steps out of a long one, and lets a load spread the vector's total.
  KW_INLINE static Sums scan_runs(const ScanBlock block, int64_t bytes, Sums carry) {
    Sums waiting[kRun];
    const auto begin = [&](int64_t at, int i) {
      waiting[i] = prefix<add>(read(block.in + at + i * kGroupBytes)).sums;
    };
    const auto finish = [&](int64_t at, int i) {
      store_as<Plain>(block.out + at + i * kGroupBytes, add(carry, waiting[i]));
      carry = add(carry, splat<Sums>(waiting[i][kGroup - 1]));
    };
    prefetch(block.upcoming, 0, kRunBytes);
    for (int i = 0; i < kRun; ++i) begin(0, i);
    for (int64_t at = kRunBytes; at < bytes; at += kRunBytes) {
      asm("" : "+m"(waiting));
      prefetch(block.upcoming, at, kRunBytes);
      for (int i = 0; i < kRun; ++i) finish(at - kRunBytes, i), begin(at, i);
    }
    for (int i = 0; i < kRun; ++i) finish(bytes - kRunBytes, i);
    return carry;
  }

  KW_INLINE static Sums scan_line(const ScanBlock& block, Sums carry) {
    const auto [in, out, count, width, upcoming] = block;
    const int64_t bytes = count * sizeof(T);
    int64_t at = 0;
    if (!kMultiplies && bytes >= 4 * kRunBytes) {
      at = bytes - bytes % kRunBytes;
      carry = scan_runs(block, at, carry);
    }
    for (; !kMultiplies && at + 4 * kGroupBytes <= bytes; at += 4 * kGroupBytes) {
      prefetch(upcoming, at, 4 * kGroupBytes);
      carry = scan_vectors<4>(in + at, out + at, carry);
    }
    for (; !kMultiplies && at + kGroupBytes <= bytes; at += kGroupBytes) {
      carry = scan_vectors<1>(in + at, out + at, carry);
    }
    if (at == bytes) return carry;
    Sum sum = carry[0];
    for (; at < bytes; at += sizeof(T)) {
      const Plain value = load<Plain>(in + at);
      if constexpr (Half<T>) {
        store(out + at, from_float<T>(sum = add(sum, to_float(value))));
      } else {
        sum = add(sum, static_cast<Sum>(kIsBool ? value != 0 : value));
        store(out + at, static_cast<Plain>(sum));
      }
    }
    return splat<Sums>(sum);
  }

  // Calls `visitor(at, slot)` with each group's offset in a row and in a state.
  template <class Visitor>
  KW_INLINE static void for_each_group(int64_t width, Visitor visitor) {
    const int64_t last = (width - kGroup) * sizeof(T);
    int64_t slot = 0;
#pragma GCC unroll 2
    for (int64_t at = 0; at < last; at += kGroupBytes, slot += kVectorBytes) {
      visitor(at, slot);
    }
    visitor(last, slot);
  }

  KW_INLINE static void scan_groups(const ScanBlock block, std::byte* state) {
    for_each_group(block.width, [&](int64_t at, int64_t slot) {
      store(state + slot, scan_group(skip(block, at), load<Sums>(state + slot)));
    });
  }

  // Stores to one cache line are cheaper together than in turn with those to another, so
  // `add_rows` takes up to a third longer on a block of one or two rows.
  KW_INLINE static void add_row(ScanBlock block, std::byte* state) {
    block.rows = 1;
    for (; block.width >= 5 * kGroup || block.width == 4 * kGroup; state += 4 * kVectorBytes) {
      prefetch(block.upcoming, 0, 4 * kGroupBytes);
      Sums sums[4];
      for (int i = 0; i < 4; ++i) {
        sums[i] = add(load<Sums>(state + i * kVectorBytes), read(block.in + i * kGroupBytes));
      }
      for (int i = 0; i < 4; ++i) store(state + i * kVectorBytes, sums[i]);
      for (int i = 0; i < 4; ++i) store_as<Plain>(block.out + i * kGroupBytes, sums[i]);
      block = skip(block, 4 * kGroupBytes);
      block.width -= 4 * kGroup;
    }
    if (block.width > 0) scan_groups(block, state);
  }

  KW_INLINE static Sums scan_group(const ScanBlock& block, Sums sums) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t at = row * block.width * sizeof(T);
      prefetch(block.upcoming, at, 1);
      sums = add(sums, read(block.in + at));
      store_as<Plain>(block.out + at, sums);
    }
    return sums;
  }

  // Fewer columns than lanes. The spare lanes spill into the next rows, which then overwrite them,
  // but never past `room` bytes.
  KW_INLINE static Sums scan_narrow(const ScanBlock& block, int64_t room, Sums sums) {
    const int64_t row_bytes = block.width * sizeof(T);
    ScanBlock roomy = block;
    while (roomy.rows > 0 && (roomy.rows - 1) * row_bytes + kGroupBytes > room) --roomy.rows;
    sums = scan_group(roomy, sums);
    for (int64_t row = roomy.rows; row < block.rows; ++row) {
      sums = add(sums, read_first(block.in + row * row_bytes, block.width));
      write_first(block.out + row * row_bytes, sums, block.width);
    }
    return sums;
  }

  // Adding two rows together first halves the chain of additions that wait for each other.
  KW_INLINE static Sums scan_narrow_in_pairs(ScanBlock block, Sums sums) {
    const int64_t row_bytes = block.width * sizeof(T);
    for (; (block.rows - 3) * row_bytes >= kGroupBytes; block = skip(block, 4 * row_bytes)) {
      prefetch(block.upcoming, 0, 1);
      for (int row = 0; row < 4; row += 2) {
        const int64_t at = row * row_bytes;
        const Sums first = read(block.in + at), both = add(first, read(block.in + at + row_bytes));
        store_as<Plain>(block.out + at, add(sums, first));
        sums = add(sums, both);
        store_as<Plain>(block.out + at + row_bytes, sums);
      }
      block.rows -= 4;
    }
    return scan_narrow(block, block.rows * row_bytes, sums);
  }

  // Four sums at once hide the latency of an addition.
  KW_INLINE static Sums total_group(const std::byte* in, int64_t rows, int64_t width) {
    const int64_t row_bytes = width * sizeof(T);
    Sums sums[4] = {};
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) {
      for (int i = 0; i < 4; ++i) sums[i] = add(sums[i], read(in + (row + i) * row_bytes));
    }
    for (; row < rows; ++row) sums[0] = add(sums[0], read(in + row * row_bytes));
    return add(add(sums[0], sums[1]), add(sums[2], sums[3]));
  }
};

}  // namespace kw::KW_ISA

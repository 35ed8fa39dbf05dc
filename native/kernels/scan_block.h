// Running sums and totals of one contiguous block. scan.cpp decides who scans which block.
#pragma once

#include <algorithm>

#include "kernels/half.h"
#include "kernels/memory.h"

namespace kw::KW_ISA {

// A block is `rows` × `width` elements of type T, and sums run down its columns.
template <class T>
class BlockScan {
 public:
  using Sum = std::conditional_t<
      Half<T>, float,
      std::conditional_t<Floating<T>, double,
                         std::conditional_t<std::is_same_v<T, Bool>, uint8_t, T>>>;
  using Sums = Vec<Sum>;
  static constexpr int64_t kGroup = kLanes<Sum>;

  // The state of a scan is a vector for each group of columns. The last group overlaps the one
  // before it, unless it is the only one.
  static int64_t groups(int64_t width) { return ceil_div(width, kGroup); }

  template <class V>
  KW_INLINE static V add(V a, V b) {
    if constexpr (std::is_same_v<T, Bool>) {
      return a | b;
    } else {
      return a + b;
    }
  }

  // Scans `slices` blocks that follow each other, each from zero.
  static void scan_slices(const std::byte* in, std::byte* out, int64_t slices, int64_t rows,
                          int64_t width) {
    const int64_t bytes = rows * width * sizeof(T);
    if (width == 1) {
      for (int64_t i = 0; i < slices; ++i) scan_line(in + i * bytes, out + i * bytes, rows, Sums{});
    } else if (width < kGroup) {  // What spills into the next slice is overwritten in its turn.
      for (int64_t i = 0; i < slices; ++i) {
        scan_narrow(in + i * bytes, out + i * bytes, rows, width, (slices - i) * bytes, Sums{});
      }
    } else {
      for (int64_t i = 0; i < slices; ++i) {
        for_each_group(width, [&](int64_t, int64_t offset) {
          scan_group(in + i * bytes + offset, out + i * bytes + offset, rows, width, Sums{});
        });
      }
    }
  }

  // Scans a block from `state`, and leaves there what the next block starts from.
  static void scan(const std::byte* in, std::byte* out, int64_t rows, int64_t width,
                   std::byte* memory) {
    Sums* state = reinterpret_cast<Sums*>(memory);
    if (width == 1) {
      *state = scan_line(in, out, rows, *state);
    } else if (width < kGroup) {
      *state = scan_narrow(in, out, rows, width, rows * width * sizeof(T), *state);
    } else if (rows == 1) {
      for_each_group(width, [&](int64_t group, int64_t offset) {
        state[group] = scan_group(in + offset, out + offset, 1, width, state[group]);
      });
    } else {
      for_each_group(width, [&](int64_t group, int64_t offset) {
        state[group] = scan_group(in + offset, out + offset, rows, width, state[group]);
      });
    }
  }

  // Adds a block's column totals to `state`. With one column, `rows` is a multiple of kGroup.
  static void total(const std::byte* in, int64_t rows, int64_t width, std::byte* memory) {
    Sums* state = reinterpret_cast<Sums*>(memory);
    const int64_t row_bytes = width * sizeof(T);
    if (width == 1) {
      *state = add(*state, last(prefix(total_group(in, rows / kGroup, kGroup * sizeof(T)))));
    } else if (width < kGroup) {
      const int64_t whole = std::max<int64_t>(rows - (kGroup - 1) / width, 0);
      Sums sums = total_group(in, whole, row_bytes);
      for (int64_t row = whole; row < rows; ++row) {
        sums = add(sums, read_first(in + row * row_bytes, width));
      }
      *state = add(*state, sums);
    } else {
      for_each_group(width, [&](int64_t group, int64_t offset) {
        state[group] = add(state[group], total_group(in + offset, rows, row_bytes));
      });
    }
  }

  static void add_totals(const std::byte* totals, int64_t groups, std::byte* state) {
    for (int64_t i = 0; i < groups * kVectorBytes; i += kVectorBytes) {
      store(state + i, add(load<Sums>(state + i), load<Sums>(totals + i)));
    }
  }

 private:
  static constexpr int64_t kGroupBytes = kGroup * sizeof(T);

  KW_INLINE static Sums read(const std::byte* in) {
    if constexpr (std::is_same_v<T, Bool>) {
      return Sums(load<Sums>(in) != 0) & 1;
    } else {
      return load_as<Sums, T>(in);
    }
  }

  KW_INLINE static void write(std::byte* out, Sums sums) {
    store_as<std::conditional_t<Floating<T>, T, Sum>>(out, sums);
  }

  KW_INLINE static Sums read_first(const std::byte* in, int64_t count) {
    std::byte padded[kGroupBytes] = {};
    copy_bytes<kGroupBytes / 2>(padded, in, count * sizeof(T));
    return read(padded);
  }

  KW_INLINE static void write_first(std::byte* out, Sums sums, int64_t count) {
    std::byte padded[kGroupBytes];
    write(padded, sums);
    copy_bytes<kGroupBytes / 2>(out, padded, count * sizeof(T));
  }

  // The running sums of a vector's lanes: shifts within each 16 bytes, where they are cheap, and
  // then each half's total is added to the half after it.
  template <int kStep = 1>
  KW_INLINE static Sums prefix(Sums sums) {
    constexpr int kPart = 16 / sizeof(Sum);
    constexpr auto earlier = [](int i) -> int {
      if (kStep < kPart) return i % kPart >= kStep ? i - kStep : kGroup + i + kPart - kStep;
      return i & kStep ? i / kStep * kStep - 1 : kGroup + i;
    };
    if constexpr (kStep < kGroup) {
      return prefix<2 * kStep>(add(sums, shuffle<earlier>(sums, Sums{})));
    } else {
      return sums;
    }
  }

  KW_INLINE static Sums last(Sums sums) {
    return shuffle<[](int) -> int { return kGroup - 1; }>(sums, sums);
  }

  // One column. Every lane of `carry` holds the sum so far.
  KW_INLINE static Sums scan_line(const std::byte* in, std::byte* out, int64_t count, Sums carry) {
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + kGroup <= count; i += kGroup) {
      const Sums sums = prefix(read(in + i * sizeof(T)));
      write(out + i * sizeof(T), add(carry, sums));
      carry = add(carry, last(sums));
    }
    if (i == count) return carry;
    Sum sum = carry[0];
    for (; i < count; ++i) {
      const T value = load<T>(in + i * sizeof(T));
      if constexpr (Half<T>) {
        store(out + i * sizeof(T), from_float<T>(sum += to_float(value)));
      } else if constexpr (std::is_same_v<T, Bool>) {
        store(out + i, sum |= value != Bool{});
      } else {
        store(out + i * sizeof(T), static_cast<T>(sum += value));
      }
    }
    return splat<Sums>(sum);
  }

  template <class Visitor>
  KW_INLINE static void for_each_group(int64_t width, Visitor visitor) {
    const int64_t last_offset = (width - kGroup) * sizeof(T), count = groups(width);
    for (int64_t group = 0; group < count; ++group) {
      visitor(group, std::min(group * kGroupBytes, last_offset));
    }
  }

  KW_INLINE static Sums scan_group(const std::byte* in, std::byte* out, int64_t rows, int64_t width,
                                   Sums sums) {
    for (int64_t row = 0; row < rows; ++row) {
      sums = add(sums, read(in + row * width * sizeof(T)));
      write(out + row * width * sizeof(T), sums);
    }
    return sums;
  }

  // Fewer columns than lanes. The spare lanes spill into the next rows, which then overwrite them,
  // but never past `room` bytes.
  KW_INLINE static Sums scan_narrow(const std::byte* in, std::byte* out, int64_t rows,
                                    int64_t width, int64_t room, Sums sums) {
    const int64_t row_bytes = width * sizeof(T);
    int64_t whole = rows;
    while (whole > 0 && (whole - 1) * row_bytes + kGroupBytes > room) --whole;
    sums = scan_group(in, out, whole, width, sums);
    for (int64_t row = whole; row < rows; ++row) {
      sums = add(sums, read_first(in + row * row_bytes, width));
      write_first(out + row * row_bytes, sums, width);
    }
    return sums;
  }

  // Four sums at once hide the latency of an addition.
  KW_INLINE static Sums total_group(const std::byte* in, int64_t rows, int64_t row_bytes) {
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

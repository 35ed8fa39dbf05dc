#include "kernels/reduce/fold.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "kernels/memory.h"

#define KW_LAMBDA __attribute__((always_inline))

namespace kw::KW_ISA {
namespace {

template <class T, int kFields>
using State = std::array<Vec<T>, kFields>;

template <class T>
using Truths = decltype(Vec<T>{} < Vec<T>{});

// A rule says how a state starts from a value, takes another, and joins a later state. Joining an
// empty state changes no bit, so a line may be padded with them.
template <class T, bool kMultiplies>
struct Total {
  using V = Vec<T>;
  using S = State<T, 1>;

  KW_INLINE static V with(V a, V b) { return kMultiplies ? a * b : a + b; }
  KW_INLINE static S empty() { return {splat<V>(kMultiplies)}; }
  KW_INLINE static S start(V x) { return {with(empty()[0], x)}; }  // A sum is never -0.0.
  KW_INLINE static S take(S s, V x, int64_t, int64_t) { return {with(s[0], x)}; }
  KW_INLINE static S join(S a, S b, int64_t) { return {with(a[0], b[0])}; }
};

template <class T, bool kLargest>
struct Extreme {
  using V = Vec<T>;
  using S = State<T, 1>;
  using Limits = std::numeric_limits<T>;
  static constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();

  KW_INLINE static V with(V a, V b) {
    const V best = kLargest ? (b > a ? b : a) : (b < a ? b : a);
    return b == b ? best : b;
  }
  KW_INLINE static S empty() { return {splat<V>(kLargest ? kLowest : kHighest)}; }
  KW_INLINE static S start(V x) { return {x}; }
  KW_INLINE static S take(S s, V x, int64_t, int64_t) { return {with(s[0], x)}; }
  KW_INLINE static S join(S a, S b, int64_t) { return {with(a[0], b[0])}; }
};

// The fields are the best value's position, from the state's own start, and that value. An empty
// state starts past the line's end, so it loses ties.
template <class T, bool kLargest>
struct Position {
  using V = Vec<T>;
  using S = State<T, 2>;
  using Index = std::make_unsigned_t<LaneOf<Truths<T>>>;
  using Indices = Vec<Index>;

  // `yes` where the challenger is better than the holder, or is the only NaN.
  KW_INLINE static V if_beats(V challenger, V holder, V yes, V no) {
    const V unless_nan = (kLargest ? challenger <= holder : challenger >= holder) ? no : yes;
    return holder == holder ? unless_nan : no;
  }
  KW_INLINE static S empty() { return {V{}, Extreme<T, kLargest>::empty()[0]}; }
  KW_INLINE static S start(V x) { return {V{}, x}; }
  KW_INLINE static S take(S s, V x, int64_t row, int64_t spacing) {
    return {if_beats(x, s[1], V(splat<Indices>(row * spacing)), s[0]),
            Extreme<T, kLargest>::with(s[1], x)};
  }
  KW_INLINE static S join(S a, S b, int64_t distance) {
    const Indices in_a = Indices(a[0]), in_b = Indices(b[0]) + static_cast<Index>(distance);
    const V first = V(in_b < in_a ? in_b : in_a);
    return {if_beats(b[1], a[1], V(in_b), if_beats(a[1], b[1], V(in_a), first)),
            Extreme<T, kLargest>::with(a[1], b[1])};
  }
};

// Welford's update, and Chan's formula to join. The mean is kept as its distance from the first
// value, so that a large one takes no digits from the deviations.
template <class T>
struct Deviations {
  using V = Vec<T>;
  using S = State<T, 4>;
  enum { kSquares, kMean, kOrigin, kCount };
  static constexpr auto kShares = [] {
    std::array<T, kRun> shares{};
    for (int row = 0; row < kRun; ++row) shares[row] = T{1} / (row + 1);
    return shares;
  }();

  KW_INLINE static S empty() { return {}; }
  KW_INLINE static S start(V x) { return {x - x, V{}, x, splat<V>(1)}; }  // NaN for an infinity.
  KW_INLINE static S take(S s, V x, int64_t row, int64_t) {
    const V shifted = x - s[kOrigin], delta = shifted - s[kMean];
    const V mean = fma(delta, splat<V>(kShares[row]), s[kMean]);
    return {fma(delta, shifted - mean, s[kSquares]), mean, s[kOrigin], splat<V>(row + 1)};
  }
  KW_INLINE static S join(S a, S b, int64_t) {
    const V count = a[kCount] + b[kCount], one = splat<V>(1);
    const V delta = (b[kOrigin] - a[kOrigin]) + (b[kMean] - a[kMean]);
    const V move = delta * (b[kCount] / (count > one ? count : one));
    return {fma(move * delta, a[kCount], a[kSquares] + b[kSquares]), a[kMean] + move, a[kOrigin],
            count};
  }
};

// The first `bytes` of a vector, where the memory after them may not exist.
template <class V>
KW_INLINE V load_end(const std::byte* from, int64_t bytes) {
#if defined(__AVX512BW__)
  if constexpr (sizeof(V) == 64) return V(_mm512_maskz_loadu_epi8(_bzhi_u64(-1, bytes), from));
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && sizeof(LaneOf<V>) >= 4) {
    const auto wanted = Vec<int32_t, 8>{0, 4, 8, 12, 16, 20, 24, 28} < static_cast<int32_t>(bytes);
    return V(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(wanted)));
  }
#endif
  return load_first<V>(from, bytes / sizeof(LaneOf<V>));
}

template <class Rule, Term kTerm>
struct Loops {
  using V = typename Rule::V;
  using S = typename Rule::S;
  using T = LaneOf<V>;
  using Lane = LaneOf<Truths<T>>;
  static constexpr int kFields = std::tuple_size_v<S>;
  static constexpr int64_t kSize = sizeof(T), kWidth = kLanes<T>;
  static constexpr Truths<T> kNumbers = []<int... I>(std::integer_sequence<int, I...>) {
    return Truths<T>{I...};
  }(std::make_integer_sequence<int, kWidth>());
  // Vectors that are taken side by side, so that none waits for its own last step.
  static constexpr int kAbreast = kVectorBytes == 64 ? 2 : 4;

  template <int kCount, class Body>
  KW_INLINE static void unrolled(const Body& body) {
    [&]<int... I>(std::integer_sequence<int, I...>)
        KW_LAMBDA { (body(I), ...); }(std::make_integer_sequence<int, kCount>());
  }

  KW_INLINE static S read(Partials from, int64_t index) {
    S state;
    unrolled<kFields>(
        [&](int f) KW_LAMBDA { state[f] = load<V>(from.data + f * from.pitch + index * kSize); });
    return state;
  }

  KW_INLINE static void write(Partials to, int64_t index, S state) {
    unrolled<kFields>([&](int f)
                          KW_LAMBDA { store(to.data + f * to.pitch + index * kSize, state[f]); });
  }

  KW_INLINE static S blend(Truths<T> chosen, S state, S rest) {
    unrolled<kFields>([&](int f) KW_LAMBDA { state[f] = chosen ? state[f] : rest[f]; });
    return state;
  }

  // The first `count` lanes of `state`, and the others of `rest`.
  KW_INLINE static S first_lanes(int64_t count, S state, S rest) {
    return blend(kNumbers < static_cast<Lane>(count), state, rest);
  }

  // The terms from number `at` on. Only the first `left` need exist.
  KW_INLINE static V terms(const Rows& rows, int64_t at, int64_t left = kWidth) {
    const auto from = [&](const std::byte* operand) KW_LAMBDA {
      operand += at * kSize;
      return left >= kWidth ? load<V>(operand) : load_end<V>(operand, left * kSize);
    };
    const V x = from(rows.values);
    if constexpr (kTerm == Term::kProduct) return x * from(rows.partners);
    if constexpr (kTerm == Term::kSquaredDifference) {
      const V difference = x - from(rows.partners);
      return difference * difference;
    }
    return x;
  }

  KW_INLINE static void fetch_ahead(const Rows& rows, int64_t at, int64_t bytes) {
    if (rows.ahead == 0) return;
    prefetch(rows.values, at * kSize + rows.ahead, bytes);
    if (kTerm != Term::kValue) prefetch(rows.partners, at * kSize + rows.ahead, bytes);
  }

  // Takes kVectors of columns, which start with value `at` of a group and fill its first row.
  template <int kVectors>
  KW_INLINE static void take_columns(Partials partials, const Rows& rows, int64_t at, int64_t end) {
    const int64_t column = at;
    int64_t row = rows.first;
    S states[kVectors];
    const auto each = [&](auto body) KW_LAMBDA {
      fetch_ahead(rows, at, kVectors * kVectorBytes);
      unrolled<kVectors>([&](int v)
                             KW_LAMBDA { states[v] = body(v, terms(rows, at + v * kWidth)); });
      at += rows.width, ++row;
    };
    if (row == 0) {
      each([&](int, V x) KW_LAMBDA { return Rule::start(x); });
    } else {
      unrolled<kVectors>([&](int v) KW_LAMBDA { states[v] = read(partials, column + v * kWidth); });
    }
    while (at + kVectors * kWidth <= rows.count) {
      each([&](int v, V x) KW_LAMBDA { return Rule::take(states[v], x, row, rows.spacing); });
    }
    unrolled<kVectors>([&](int v) KW_LAMBDA {
      if (const int64_t left = rows.count - at - v * kWidth; left > 0) {
        const V x = terms(rows, at + v * kWidth, end - at - v * kWidth);
        const S taken = Rule::take(states[v], x, row, rows.spacing);
        states[v] = first_lanes(std::min(left, kWidth), taken, states[v]);
      }
      write(partials, column + v * kWidth, states[v]);
    });
  }

  // Groups of one row, of at most one vector, which start and end their runs.
  static void start_short(Partials partials, const Rows rows, int64_t end) {
    int64_t group = 0, at = 0;
#if __has_builtin(__builtin_shuffle)
    if constexpr (kSize == 4 && kWidth >= 8) {  // One permutation spreads several groups.
      if (2 * rows.width <= kWidth && std::has_single_bit<uint64_t>(rows.width)) {
        const int shift = std::countr_zero<uint64_t>(rows.width), at_once = kWidth >> shift;
        const Truths<T> columns = kNumbers & static_cast<Lane>(rows.width - 1);
        const Truths<T> picks = (kNumbers >> shift) * static_cast<Lane>(rows.count) + columns;
        const Truths<T> is_value = columns < static_cast<Lane>(rows.count);
        for (; end - at >= kWidth; group += at_once, at += at_once * rows.count) {
          fetch_ahead(rows, at, 1);
          const S started = Rule::start(__builtin_shuffle(terms(rows, at), picks));
          write(partials, group * rows.width, blend(is_value, started, Rule::empty()));
        }
      }
    }
#endif
    for (; group < rows.groups; ++group, at += rows.count) {
      fetch_ahead(rows, at, 1);
      const S started = Rule::start(terms(rows, at, end - at));
      write(partials, group * rows.width, first_lanes(rows.count, started, Rule::empty()));
    }
  }

  static void take(Partials partials, const Rows& given) {
    Rows rows = given;
    int64_t end = rows.groups * rows.count;
    if (rows.first == 0 && rows.chunks == 1 && std::max(rows.count, rows.width) <= kWidth) {
      return start_short(partials, rows, end);
    }
    const int64_t group_count = rows.count, most = kRun * rows.width;
    for (int64_t left = 0, chunk = 0, all = rows.groups * rows.chunks; chunk < all; ++chunk) {
      if ((chunk & (rows.chunks - 1)) == 0) left = group_count;
      rows.count = std::min(left, most);
      left -= rows.count;
      const int64_t filled = std::min(rows.count, rows.columns);
      int64_t at = 0;
      for (; at + kAbreast * kWidth <= filled; at += kAbreast * kWidth) {
        take_columns<kAbreast>(partials, rows, at, end);
      }
      for (; at + kWidth <= filled; at += kWidth) take_columns<1>(partials, rows, at, end);
      for (; at < rows.columns; at += kWidth) {
        S state = rows.first == 0 ? Rule::empty() : read(partials, at);
        if (at < filled) {
          const V x = terms(rows, at, end - at);
          const S taken =
              rows.first == 0 ? Rule::start(x) : Rule::take(state, x, rows.first, rows.spacing);
          state = first_lanes(filled - at, taken, state);
        }
        write(partials, at, state);
      }
      rows.values += rows.count * kSize;
      rows.partners += rows.count * kSize;
      end -= rows.count;
      partials.data += rows.width * kSize;
    }
  }

  static void halve(Partials to, Partials from, int64_t pairs, int64_t width, int64_t distance) {
    if (width == 1) {
      for (int64_t i = 0; i < pairs; i += kWidth) {
        const S low = read(from, 2 * i), high = read(from, 2 * i + kWidth);
        S even, odd;
        unrolled<kFields>([&](int f) KW_LAMBDA {
          even[f] = shuffle<[](int lane) { return 2 * lane; }>(low[f], high[f]);
          odd[f] = shuffle<[](int lane) { return 2 * lane + 1; }>(low[f], high[f]);
        });
        write(to, i, Rule::join(even, odd, distance));
      }
      return;
    }
    for (int64_t start = 0; start < pairs * width; start += width) {
      for (int64_t i = start; i < start + width; i += kWidth) {
        write(to, i, Rule::join(read(from, start + i), read(from, start + width + i), distance));
      }
    }
  }

  static void join(Partials earlier, Partials later, int64_t width, int64_t distance) {
    for (int64_t i = 0; i < width; i += kWidth) {
      write(earlier, i, Rule::join(read(earlier, i), read(later, i), distance));
    }
  }
};

template <class Rule, Term kTerm = Term::kValue>
Fold fold_of(DType dtype, std::optional<DType> answer = std::nullopt) {
  using L = Loops<Rule, kTerm>;
  return {dtype, answer.value_or(dtype), L::kFields, L::take, L::halve, L::join};
}

template <bool kMultiplies>
Fold total(DType dtype) {
  using enum DType;
  if (!is_float(dtype)) return fold_of<Total<uint64_t, kMultiplies>>(kInt64);
  if (dtype == kFloat64) return fold_of<Total<double, kMultiplies>>(kFloat64);
  return fold_of<Total<float, kMultiplies>>(kFloat32);
}

template <bool kLargest>
Fold extreme(DType dtype) {
  using enum DType;
  if (dtype == kBool || dtype == kUInt8) return fold_of<Extreme<uint8_t, kLargest>>(dtype);
  if (dtype == kInt64) return fold_of<Extreme<int64_t, kLargest>>(kInt64);
  if (!is_float(dtype)) return fold_of<Extreme<int32_t, kLargest>>(kInt32);
  if (dtype == kFloat64) return fold_of<Extreme<double, kLargest>>(kFloat64);
  return fold_of<Extreme<float, kLargest>>(kFloat32);
}

// A position is as wide as a value, and padding can double it.
template <bool kLargest>
Fold position(DType dtype, int64_t length) {
  using enum DType;
  if ((dtype == kFloat32 || size_of(dtype) < 4) && length <= INT32_MAX) {
    return fold_of<Position<float, kLargest>>(kFloat32, kInt32);
  }
  if (is_float(dtype)) return fold_of<Position<double, kLargest>>(kFloat64, kInt64);
  return fold_of<Position<int64_t, kLargest>>(kInt64);
}

}  // namespace

Fold fold_for(Reduction op, Term term, DType dtype, int64_t length) {
  using enum Term;
  if (term == kProduct) return fold_of<Total<float, false>, kProduct>(dtype);
  if (term == kSquaredDifference) return fold_of<Total<float, false>, kSquaredDifference>(dtype);
  // clang-format off
  switch (op) {
    case Reduction::kSum: return total<false>(dtype);
    case Reduction::kProd: return total<true>(dtype);
    case Reduction::kMax: return extreme<true>(dtype);
    case Reduction::kMin: return extreme<false>(dtype);
    case Reduction::kArgmax: return position<true>(dtype, length);
    case Reduction::kArgmin: return position<false>(dtype, length);
    case Reduction::kDeviations:
      return dtype == DType::kFloat64 ? fold_of<Deviations<double>>(dtype)
                                      : fold_of<Deviations<float>>(DType::kFloat32);
  }
  // clang-format on
  __builtin_unreachable();
}

}  // namespace kw::KW_ISA

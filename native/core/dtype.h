// The element types, as run-time tags and as C++ types.
#pragma once

#include <cstdint>
#include <type_traits>

namespace kw {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};
inline constexpr int kDTypeCount = 13;

// Bit patterns without arithmetic. C++'s own bool may hold only 0 or 1, and ours any byte.
enum class Bool : uint8_t {};
enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

template <class T>
concept Half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
concept Floating = Half<T> || std::is_floating_point_v<T>;

constexpr int64_t size_of(DType dtype) {
  constexpr int8_t kSizes[kDTypeCount] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_half(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }

// The dtypes that are only copied, cast, selected and scanned.
constexpr bool is_wide_unsigned(DType dtype) {
  return dtype >= DType::kUInt16 && dtype <= DType::kUInt64;
}

constexpr bool is_number(DType dtype) { return dtype != DType::kBool && !is_wide_unsigned(dtype); }

// Calls `visitor.operator()<T>()`, as in `visit(dtype, [&]<class T>() { ... })`.
template <class Visitor>
constexpr decltype(auto) visit(DType dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visitor.template operator()<Bool>();
    case DType::kUInt8: return visitor.template operator()<uint8_t>();
    case DType::kUInt16: return visitor.template operator()<uint16_t>();
    case DType::kUInt32: return visitor.template operator()<uint32_t>();
    case DType::kUInt64: return visitor.template operator()<uint64_t>();
    case DType::kInt8: return visitor.template operator()<int8_t>();
    case DType::kInt16: return visitor.template operator()<int16_t>();
    case DType::kInt32: return visitor.template operator()<int32_t>();
    case DType::kInt64: return visitor.template operator()<int64_t>();
    case DType::kFloat16: return visitor.template operator()<Float16>();
    case DType::kBFloat16: return visitor.template operator()<BFloat16>();
    case DType::kFloat32: return visitor.template operator()<float>();
    case DType::kFloat64: return visitor.template operator()<double>();
  }
  // clang-format on
  __builtin_unreachable();
}

// The same with the unsigned integer of `size` bytes, for kernels that move bits or wrap.
template <class Visitor>
constexpr decltype(auto) visit_bits(int64_t size, Visitor&& visitor) {
  if (size == 1) return visitor.template operator()<uint8_t>();
  if (size == 2) return visitor.template operator()<uint16_t>();
  if (size == 4) return visitor.template operator()<uint32_t>();
  return visitor.template operator()<uint64_t>();
}

}  // namespace kw

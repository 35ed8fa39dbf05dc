// Moving bytes at the speed of memory: prefetches, and stores that go around the caches.
#pragma once

#include "kernels/simd.h"

namespace kw::KW_ISA {

using Bytes = Vec<uint8_t>;

// Kernels work through blocks of this size, so that a few of them fit in the first-level cache.
inline constexpr int64_t kBlockBytes = 4096;

// How far ahead a sequential reader prefetches: memory delivers about this much in one latency.
inline constexpr int64_t kPrefetchDistance = 2048;

KW_INLINE int64_t bytes_to_next_line(const void* address) {
  return -reinterpret_cast<uintptr_t>(address) % kCacheLine;
}

// The range may lie outside any buffer: a prefetch never faults.
template <int kCacheLevel = 1>
KW_INLINE void prefetch(const void* base, int64_t offset, int64_t bytes) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset;
  for (int64_t i = 0; i < bytes; i += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const void*>(start + i), 0, 4 - kCacheLevel);
  }
}

// For a loop that may read in bursts, as a step of a chain does. On Zen 4, bursts that are fetched
// only as far as the second-level cache take up to a third less time.
KW_INLINE void prefetch_input(const void* next, int64_t bytes) {
  if (kVectorBytes == 64) return prefetch<2>(next, 2 * kPrefetchDistance, bytes);
  prefetch(next, kPrefetchDistance, bytes);
}

// `to` is the start of a cache line. A task that streams must end with finish_streaming().
KW_INLINE void stream_line(std::byte* to, const std::byte* from) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), load<__m512i>(from));
#elif defined(__AVX2__)
  for (int i = 0; i < kCacheLine; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i), load<__m256i>(from + i));
  }
#elif defined(__x86_64__)
  for (int i = 0; i < kCacheLine; i += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), load<__m128i>(from + i));
  }
#else  // Arm cores notice whole lines being overwritten by themselves.
  std::memcpy(to, from, kCacheLine);
#endif
}

KW_INLINE void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// memcpy without the call, for runs that may be only a few bytes long.
template <int kWidth = kVectorBytes>
KW_INLINE void copy_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes >= kWidth) {
    if constexpr (kWidth == kVectorBytes) {
      if (bytes > 16 * kWidth) return void(std::memcpy(to, from, bytes));
      for (int64_t i = kWidth; i < bytes - kWidth; i += kWidth) {
        store(to + i, load<Bytes>(from + i));
        asm("");  // Or the compiler turns the loop back into the call.
      }
    }
    store(to, load<Vec<uint8_t, kWidth>>(from));
    store(to + bytes - kWidth, load<Vec<uint8_t, kWidth>>(from + bytes - kWidth));
  } else if constexpr (kWidth > 1) {
    copy_bytes<kWidth / 2>(to, from, bytes);
  }
}

// Streams the whole lines of the range, and stores its ragged ends.
inline void stream_bytes(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t done = bytes_to_next_line(to);
  if (bytes < done + kCacheLine) return copy_bytes(to, from, bytes);
  copy_bytes(to, from, done);
  for (; done + kCacheLine <= bytes; done += kCacheLine) stream_line(to + done, from + done);
  copy_bytes(to + done, from + done, bytes - done);
}

// Sequential output of any alignment, a block at a time. A streaming writer has blocks made in its
// own buffer, and holds back each one's ragged end until the next completes the line.
class Writer {
 public:
  Writer(std::byte* to, bool streaming) : to_(to), streaming_(streaming) {}
  Writer(const Writer&) = delete;

  ~Writer() {
    flush();
    if (streaming_) finish_streaming();
  }

  // Room for up to kBlockBytes.
  std::byte* block() { return streaming_ ? buffer_ + held_ : to_; }

  void commit(int64_t bytes) {
    if (!streaming_) return void(to_ += bytes);
    bytes += held_;
    held_ = reinterpret_cast<uintptr_t>(to_ + bytes) % kCacheLine;
    if (held_ >= bytes) return void(held_ = bytes);
    stream_bytes(to_, buffer_, bytes - held_);
    std::memmove(buffer_, buffer_ + bytes - held_, kCacheLine);
    to_ += bytes - held_;
  }

  void seek(std::byte* to) {
    if (to == to_ + held_) return;
    flush();
    to_ = to;
  }

 private:
  void flush() { copy_bytes(to_, buffer_, std::exchange(held_, 0)); }

  std::byte* to_;
  const bool streaming_;
  int64_t held_ = 0;
  alignas(kCacheLine) std::byte buffer_[kBlockBytes + 2 * kCacheLine];
};

}  // namespace kw::KW_ISA

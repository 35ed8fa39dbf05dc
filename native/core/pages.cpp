#include "core/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace kw::pages {
namespace {

std::byte* map_anywhere(int64_t bytes, int access = PROT_READ | PROT_WRITE) {
  void* data = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
}

void prefer_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace

int64_t size() { return sysconf(_SC_PAGESIZE); }

std::byte* map(int64_t bytes) {
  if (bytes < kHugePage) return map_anywhere(bytes);
  std::byte* padded = map_anywhere(bytes + kHugePage);
  if (!padded) return nullptr;
  const int64_t before = -reinterpret_cast<uintptr_t>(padded) % kHugePage;
  std::byte* data = padded + before;
  unmap(padded, before);
  unmap(data + bytes, kHugePage - before);
  prefer_huge_pages(data, bytes);
  return data;
}

void unmap(std::byte* data, int64_t bytes) {
  if (bytes > 0) munmap(data, bytes);
}

bool turn_into_headroom(std::byte* data, int64_t bytes) {
  return mmap(data, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

#ifdef __linux__

bool grow_in_place(std::byte* data, int64_t bytes, int64_t new_bytes) {
  if (mremap(data, bytes, new_bytes, 0) == MAP_FAILED) return false;
  prefer_huge_pages(data, new_bytes);
  return true;
}

std::byte* grow_elsewhere(std::byte* data, int64_t bytes, int64_t new_bytes) {
  std::byte* target = map(new_bytes);  // An aligned target keeps huge pages whole.
  if (!target) return nullptr;
  if (mremap(data, bytes, new_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
    unmap(target, new_bytes);
    return nullptr;
  }
  prefer_huge_pages(target, new_bytes);
  return target;
}

std::byte* move_before_headroom(std::byte* data, int64_t bytes, int64_t headroom) {
  std::byte* padded = map_anywhere(bytes + headroom + kHugePage, PROT_NONE);
  if (!padded) return nullptr;
  // At the same place within a huge page, Linux moves whole page tables.
  const int64_t before =
      (reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(padded)) % kHugePage;
  std::byte* target = padded + before;
  unmap(padded, before);
  unmap(target + bytes + headroom, kHugePage - before);
  if (mremap(data, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) != MAP_FAILED)
    return target;
  unmap(target, bytes + headroom);
  return nullptr;
}

// The old glibc that conda and manylinux build against declares none of this.
int sealed(int64_t bytes) {
  constexpr int kCloseOnExec = 1, kAllowSealing = 2;
  constexpr int kAddSeals = 1033, kSealSeal = 1, kSealShrink = 2, kSealGrow = 4;
  const int descriptor = syscall(SYS_memfd_create, "kernelwire", kCloseOnExec | kAllowSealing);
  if (descriptor < 0) return -1;
  if (ftruncate(descriptor, bytes) == 0 &&
      fcntl(descriptor, kAddSeals, kSealSeal | kSealShrink | kSealGrow) == 0) {
    return descriptor;
  }
  close(descriptor);
  return -1;
}

#else

int sealed(int64_t) {
  errno = ENOSYS;
  return -1;
}

bool grow_in_place(std::byte*, int64_t, int64_t) { return false; }

std::byte* move_before_headroom(std::byte*, int64_t, int64_t) { return nullptr; }

std::byte* grow_elsewhere(std::byte* data, int64_t bytes, int64_t new_bytes) {
  std::byte* target = map(new_bytes);
  if (!target) return nullptr;
  std::memcpy(target, data, bytes);
  unmap(data, bytes);
  return target;
}

#endif

}  // namespace kw::pages

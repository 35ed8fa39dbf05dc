// Memory straight from the operating system. Sizes are whole pages, and fresh pages are zeros.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kw::pages {

inline constexpr int64_t kHugePage = 2 << 20;

int64_t size();

// Null if the system refuses. Large mappings ask for huge pages.
std::byte* map(int64_t bytes);
void unmap(std::byte* data, int64_t bytes);

// Whether the addresses after the mapping were free to take.
bool grow_in_place(std::byte* data, int64_t bytes, int64_t new_bytes);
// The new address, or null with the mapping unchanged. Linux moves the pages without a copy.
std::byte* grow_elsewhere(std::byte* data, int64_t bytes, int64_t new_bytes);

// Headroom is a range of addresses right after a mapping. It takes no memory, and nothing else can
// be mapped there. This moves a mapping to where it has so much, or gives null and leaves it.
std::byte* move_before_headroom(std::byte* data, int64_t bytes, int64_t headroom);
// Frees the pages, and keeps their addresses as headroom. Says whether it could.
bool turn_into_headroom(std::byte* data, int64_t bytes);

// The descriptor of shared memory that nobody can resize, or -1 with `errno` set. For Linux.
int sealed(int64_t bytes);

}  // namespace kw::pages

// Memory straight from the operating system. Sizes are whole pages, and fresh pages are zeros.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kw::pages {

int64_t size();

// Null if the system refuses. Large mappings ask for huge pages.
std::byte* map(int64_t bytes);
void unmap(std::byte* data, int64_t bytes);

// Whether the addresses after the mapping were free to take.
bool grow_in_place(std::byte* data, int64_t bytes, int64_t new_bytes);
// The new address, or null with the mapping unchanged. Linux moves the pages without a copy.
std::byte* grow_elsewhere(std::byte* data, int64_t bytes, int64_t new_bytes);

// The descriptor of shared memory that nobody can resize, or -1 with `errno` set. For Linux.
int sealed(int64_t bytes);

}  // namespace kw::pages

#pragma once

#include <cstdint>
#include <string>

namespace kw {

// The CPUs that affinity and the cgroup quota leave to this process. `root` is for tests.
int usable_cpus(const std::string& root = "");

// The machine's bytes of memory, or the limit of this process's cgroup if that is lower.
int64_t usable_memory(const std::string& root = "");

// The size of one core's last-level cache, or a usual one if the system doesn't say.
int64_t last_level_cache_bytes(const std::string& root = "");

// The part of it that a kernel's data can count on.
int64_t usable_cache_bytes();

}  // namespace kw

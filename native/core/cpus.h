#pragma once

#include <string>

namespace kw {

// The CPUs that affinity and the cgroup quota leave to this process. `root` is for tests.
int usable_cpus(const std::string& root = "");

}  // namespace kw

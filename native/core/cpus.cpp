#include "core/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

namespace kw {
namespace {

int allowed_cpus() {
#ifdef __linux__
  cpu_set_t sets[8];  // One holds only 1,024 CPUs.
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

// No quota is spelled "max" in cgroup v2, and -1 in v1.
double quota_in(const std::string& directory) {
  double quota = 0, period = 0;
  if (!(std::ifstream(directory + "/cpu.max") >> quota >> period)) {
    std::ifstream(directory + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

// Cgroup v1 also reports the limit of ancestors that a container can't see.
double memory_in(const std::string& directory) {
  double bytes = 0;
  if (std::ifstream(directory + "/memory.max") >> bytes) return bytes;
  std::ifstream statistics(directory + "/memory.stat");
  for (std::string name; statistics >> name >> bytes;) {
    if (name == "hierarchical_memory_limit") return bytes;
  }
  return std::ifstream(directory + "/memory.limit_in_bytes") >> bytes ? bytes : INFINITY;
}

// A group is bound by its ancestors' limits too, and a container may see its own as the top.
double tightest(const std::string& root, const std::string& controller,
                double (*limit_in)(const std::string&)) {
  double limit = INFINITY;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, group)) {
    std::string mount = root + "/sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      mount += "/" + controller;
    }
    limit = std::min(limit, limit_in(mount));
    for (size_t slash; (slash = group.rfind('/')) != std::string::npos; group.resize(slash)) {
      limit = std::min(limit, limit_in(mount + group));
    }
  }
  return limit;
}

}  // namespace

int usable_cpus(const std::string& root) {
  const double cpus = std::min<double>(allowed_cpus(), tightest(root, "cpu", quota_in));
  return std::max(1, static_cast<int>(std::ceil(cpus)));
}

int64_t usable_memory(const std::string& root) {
  const double machine = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return static_cast<int64_t>(std::min(machine, tightest(root, "memory", memory_in)));
}

// On AMD, sysconf adds up the caches of all the chiplets, of which a core can use one.
int64_t last_level_cache_bytes(const std::string& root) {
  const std::string index = root + "/sys/devices/system/cpu/cpu0/cache/index";
  int64_t largest = 0, kibibytes;
  for (int i = 0; std::ifstream(index + std::to_string(i) + "/size") >> kibibytes; ++i) {
    largest = std::max(largest, kibibytes << 10);
  }
  return largest > 0 ? largest : 32 << 20;
}

int64_t usable_cache_bytes() {
#ifdef __x86_64__
  // On Intel and on Zen 4, stores that bypass it win from about two thirds of its size.
  const bool is_zen5 = __builtin_cpu_supports("avx512vp2intersect");
  if (__builtin_cpu_is("intel") || (__builtin_cpu_supports("avx512f") && !is_zen5)) {
    return last_level_cache_bytes() / 2;
  }
#endif
  return last_level_cache_bytes();
}

}  // namespace kw

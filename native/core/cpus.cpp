#include "core/cpus.h"

#include <sched.h>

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

// A group is bound by its ancestors' quotas too, and a container may see its own as the top.
double tightest_quota(const std::string& mount, std::string group) {
  double quota = quota_in(mount);
  for (size_t slash; (slash = group.rfind('/')) != std::string::npos; group.resize(slash)) {
    quota = std::min(quota, quota_in(mount + group));
  }
  return quota;
}

}  // namespace

int usable_cpus(const std::string& root) {
  double cpus = allowed_cpus();
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, group;
  while (getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, group)) {
    if (controllers.empty()) {
      cpus = std::min(cpus, tightest_quota(root + "/sys/fs/cgroup", group));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      cpus = std::min(cpus, tightest_quota(root + "/sys/fs/cgroup/cpu", group));
    }
  }
  return std::max(1, static_cast<int>(std::ceil(cpus)));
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

}  // namespace kw

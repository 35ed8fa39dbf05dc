// The buffer pool, and the reading of cgroup limits and cache sizes.
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "check/check.h"
#include "core/cpus.h"

namespace kw::check {
namespace {

int64_t random_size() { return random_below(int64_t{1} << random_below(22)); }

void check_resizing(const std::shared_ptr<BufferPool>& pool) {
  Buffer buffer(pool, random_size());
  for (int i = 0; i < 5; ++i) {
    std::memset(buffer.data(), 1, buffer.size());
    const int64_t size = random_size(), kept = std::min(size, buffer.size());
    expect(buffer.resize(size));
    expect(std::count(buffer.data(), buffer.data() + kept, std::byte{1}) == kept);
    expect(std::count(buffer.data() + kept, buffer.data() + size, std::byte{0}) == size - kept);
  }
}

// A ring's buffer: it grows at its end and gives up its start, often where it may not move.
void check_sliding(const std::shared_ptr<BufferPool>& pool) {
  Buffer buffer(pool, random_below(2) ? random_size() : 5 << 20);
  std::vector<std::byte> expected(buffer.size(), std::byte{1});
  std::ranges::copy(expected, buffer.data());
  for (int turn = 2; turn < 12; ++turn) {
    if (random_below(2)) buffer.keep_headroom();
    const bool may_move = random_below(2);
    const std::byte* start = buffer.data();
    const int64_t old = buffer.size(), size = old + random_size() / 4 - random_below(old / 8 + 1);
    if (buffer.resize(size, may_move)) expected.resize(size, std::byte(turn));
    expect(buffer.size() == std::ssize(expected) && (buffer.size() == size || !may_move));
    if (buffer.size() > old) std::memset(buffer.data() + old, turn, size - old);
    const int64_t dropped = buffer.drop_front(random_below(buffer.size() / 4 + 1), may_move);
    expect(may_move || buffer.data() == start + dropped);
    const int64_t left = expected.size() - dropped;
    if (left > 0) std::memmove(expected.data(), expected.data() + dropped, left);
    expected.resize(left);
    expect(buffer.size() == left && pool->in_use() == buffer.capacity());
    expect(left == 0 || std::memcmp(buffer.data(), expected.data(), left) == 0);
  }
}

void check_sharing(const std::shared_ptr<BufferPool>& pool, int mark) {
  for (int i = 0; i < 200; ++i) {
    const Reservation elsewhere(pool, random_size());
    const Buffer buffer(pool, 1 + random_below(8) * 30'000);
    std::memset(buffer.data(), mark, buffer.size());
    expect(throws<OverBudget>([&] { Buffer(pool, pool->limit()); }));
    if (i % 50 == 0) pool->trim(0);
    expect(buffer.data()[buffer.size() - 1] == std::byte(mark));
  }
}

}  // namespace

void check_memory() {
  const auto pool = std::make_shared<BufferPool>(16 << 20);
  for (int i = 0; i < 60; ++i) check_resizing(pool);
  for (int i = 0; i < 20; ++i) check_sliding(std::make_shared<BufferPool>(64 << 20));
  std::vector<std::thread> threads;
  for (int mark = 0; mark < 4; ++mark) threads.emplace_back(check_sharing, pool, mark);
  for (std::thread& thread : threads) thread.join();
  expect(pool->in_use() == 0 && pool->pooled() <= pool->limit());
}

void check_system_files() {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("kernelwire-" + std::to_string(getpid()));
  using Files = std::initializer_list<std::pair<std::string, const char*>>;
  const auto read_with = [&](auto read, Files files) {
    for (const auto& [name, text] : files) {
      fs::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text << "\n";
    }
    const auto value = read(root);
    fs::remove_all(root);
    return value;
  };
  const std::string cache = "sys/devices/system/cpu/cpu0/cache/index";
  expect(read_with(last_level_cache_bytes, {}) == 32 << 20);
  expect(read_with(last_level_cache_bytes,
                   {{cache + "0/size", "48K"}, {cache + "1/size", "8192K"}}) == 8 << 20);

  const auto cpus_with = [&](Files files) { return read_with(usable_cpus, files); };
  const int all = cpus_with({});
  const char* groups = "proc/self/cgroup";
  expect(cpus_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}) == all);
  expect(cpus_with({{groups, "0::/"}, {"sys/fs/cgroup/cpu.max", "150000 100000"}}) ==
         std::min(all, 2));
  expect(cpus_with({{groups, "0::/pod/box"},
                    {"sys/fs/cgroup/pod/cpu.max", "50000 100000"},
                    {"sys/fs/cgroup/pod/box/cpu.max", "max 100000"}}) == 1);
  expect(cpus_with({{groups, "3:cpuset:/\n2:cpu,cpuacct:/docker/1"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000"},
                    {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}) == 1);

  const auto memory_with = [&](Files files) { return read_with(usable_memory, files); };
  expect(memory_with({{groups, "0::/"}, {"sys/fs/cgroup/memory.max", "max"}}) == memory_with({}));
  expect(memory_with({{groups, "0::/outside"}, {"sys/fs/cgroup/memory.max", "4096"}}) == 4096);
  expect(memory_with({{groups, "0::/a.slice/b.service"},
                      {"sys/fs/cgroup/a.slice/memory.max", "8192"},
                      {"sys/fs/cgroup/a.slice/b.service/memory.max", "max"}}) == 8192);
  expect(memory_with({{groups, "4:memory:/a/b"},
                      {"sys/fs/cgroup/memory/a/memory.limit_in_bytes", "8192"},
                      {"sys/fs/cgroup/memory/a/b/memory.limit_in_bytes", "9223372036854771712"}}) ==
         8192);
  expect(memory_with({{groups, "4:memory:/docker/1"},
                      {"sys/fs/cgroup/memory/memory.stat",
                       "cache 0\nhierarchical_memory_limit 4096"}}) == 4096);
}

}  // namespace kw::check

#include <cstdio>
#include <cstdlib>

#include "check/check.h"

namespace {

std::vector<void (*)(kw::Engine&)>& kernel_checks() {
  static std::vector<void (*)(kw::Engine&)> checks;
  return checks;
}

}  // namespace

kw::check::KernelCheck::KernelCheck(void (*check)(Engine&)) { kernel_checks().push_back(check); }

void kw::check::expect(bool holds, std::source_location where) {
  if (holds) return;
  std::fprintf(stderr, "%s:%u: failed in %s\n", where.file_name(), where.line(),
               where.function_name());
  std::abort();
}

int main() {
  using namespace kw;
  check::check_memory();
  check::check_system_files();
  for (const Isa& isa : supported_isas()) {
    const auto memory = std::make_shared<BufferPool>(1 << 30);
    // Some of the large cases overflow this cache, and so stream their output.
    Engine engine(*isa.kernels, 3, memory, 2 << 20);
    check::check_kernels(engine);
    for (const auto check : kernel_checks()) check(engine);
    check::check_concurrency(engine);
    check::check_runtime(engine);
    check::check_batches(engine);
    check::check_state(std::make_shared<Engine>(*isa.kernels, 2, memory, 2 << 20));
    check::expect(memory->in_use() == 0);
    std::printf("%s: passed\n", isa.name.data());
  }
  return supported_isas().empty();
}

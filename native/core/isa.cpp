#include "core/isa.h"

#include <strings.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace kw {

namespace baseline {
extern const Kernels kKernels;
}
namespace x86_64_v3 {
extern const Kernels kKernels;
}
namespace x86_64_v4 {
extern const Kernels kKernels;
}

namespace {

#ifdef __x86_64__

// Only the newest compilers know the levels, or these three features, by name.
bool has_f16c_movbe_and_lzcnt() {
  unsigned a, b, c, d;
  return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C) && (c & bit_MOVBE) &&
         __get_cpuid(0x80000001, &a, &b, &c, &d) && (c & bit_LZCNT);
}

[[maybe_unused]] bool runs_v3() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
         has_f16c_movbe_and_lzcnt();
}

[[maybe_unused]] bool runs_v4() {
  return runs_v3() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}

#endif

}  // namespace

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
#ifdef KW_HAS_baseline
  isas.push_back({"baseline", &baseline::kKernels});
#endif
#ifdef KW_HAS_x86_64_v3
  if (runs_v3()) isas.push_back({"x86-64-v3", &x86_64_v3::kKernels});
#endif
#ifdef KW_HAS_x86_64_v4
  if (runs_v4()) isas.push_back({"x86-64-v4", &x86_64_v4::kKernels});
#endif
  return isas;
}

Isa chosen_isa() {
  const std::vector<Isa> isas = supported_isas();
  if (isas.empty()) throw std::invalid_argument("this build has no kernels for this processor");
  const char* forced = std::getenv("KERNELWIRE_ISA");
  if (!forced || !*forced) return isas.back();
  std::string names;
  for (const Isa& isa : isas) {
    if (strcasecmp(forced, isa.name.data()) == 0) return isa;
    names.append(names.empty() ? "" : ", ").append(isa.name);
  }
  throw std::invalid_argument("KERNELWIRE_ISA is '" + std::string(forced) +
                              "', which is not an instruction set that this processor can run; "
                              "unset it or use one of " +
                              names);
}

}  // namespace kw

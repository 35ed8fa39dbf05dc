#!/bin/bash
# Builds the self-check in several ways, and runs it. With no arguments, in all of them.
#
#   address   AddressSanitizer and UBSan
#   thread    ThreadSanitizer, by the oldest compiler that is supported, and with x86-64-v4's
#             64-byte vector logic compiled for AVX2
#   aarch64   cross-compiled, and emulated
#   no-avx    the objects of the module that `make` has built, on an emulated Nehalem, and a check
#             of what the linker could mix up
#
# Needs an x86-64 processor with AVX2, CMake, Ninja, qemu-user, g++-11 and g++-aarch64-linux-gnu.
set -euo pipefail
source_dir=$(cd "$(dirname "$0")" && pwd)
build_root=$source_dir/../build/check

build() {  # instruction sets, compiler flags, other CMake arguments
  cmake -S "$source_dir" -B "$build" -G Ninja -DKERNELWIRE_MODULE=OFF \
    -DKERNELWIRE_ISAS="$1" -DCMAKE_CXX_FLAGS="-Werror $2" "${@:3}" >/dev/null
  ninja -C "$build" -j "${JOBS:-$(nproc)}" --quiet self_check
}

# A function that is shared between instruction sets must come from the oldest that uses it.
check_that_baseline_has_no_avx() {
  objdump -dC --no-show-raw-insn "$build/self_check" | awk '
    /^[0-9a-f]+ </ { name = $0 }
    $2 ~ /^v/ && name !~ /x86_64_v[34]/ && !seen[name]++ { print "AVX in shared code: " name; bad = 1 }
    END { exit bad }'
}

[ $# -gt 0 ] || set -- address thread aarch64 no-avx
for mode in "$@"; do
  echo "== $mode"
  build=$build_root/$mode
  case $mode in
    address)
      build x86-64-v3 "-O0 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
      "$build/self_check"
      ;;
    thread)
      build x86-64-v3 "-O1 -g1 -fsanitize=thread -DKW_VECTOR_BYTES=64" -DCMAKE_CXX_COMPILER=g++-11
      setarch -R "$build/self_check"  # Older ThreadSanitizers can't cope with a random layout.
      ;;
    no-avx)
      build=$source_dir/../build/module
      ninja -C "$build" -j "${JOBS:-$(nproc)}" --quiet self_check
      check_that_baseline_has_no_avx
      qemu-x86_64 -cpu Nehalem "$build/self_check"
      ;;
    aarch64)
      build baseline "-O3" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
      qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/self_check"
      ;;
    *)
      echo "unknown mode '$mode'; use address, thread, aarch64 or no-avx" >&2
      exit 2
      ;;
  esac
done

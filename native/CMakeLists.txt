cmake_minimum_required(VERSION 3.21)
project(kernelwire_native LANGUAGES CXX)

option(KERNELWIRE_MODULE "Build the Python module" ON)
set(KERNELWIRE_ISAS "baseline;x86-64-v3;x86-64-v4" CACHE STRING "Instruction sets, oldest first")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(KERNELWIRE_ISAS baseline)
endif()

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11) OR
   (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16))
  message(FATAL_ERROR "Kernelwire needs GCC 11 or Clang 16, or later; set CXX to one of them")
endif()

find_package(Threads REQUIRED)
include_directories(.)
# Without contraction a loop and its tail round alike; kernels ask for `fma` by name. Nothing reads
# floating-point exception flags, and saying so lets loops with comparisons vectorise.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-trapping-math)

file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp runtime/*.cpp state/*.cpp tables/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(core OBJECT ${core_sources})
set(objects $<TARGET_OBJECTS:core>)

# Each instruction set's kernels live in a namespace of their own. Of a standard template that was
# not inlined the linker keeps the first copy, so the oldest set comes first and there is no LTO.
foreach(isa IN LISTS KERNELWIRE_ISAS)
  string(REPLACE "-" "_" name ${isa})
  add_library(${name} OBJECT ${kernel_sources})
  target_compile_definitions(${name} PRIVATE KW_ISA=${name})
  target_compile_definitions(core PRIVATE KW_HAS_${name})
  if(NOT isa STREQUAL "baseline")
    target_compile_options(${name} PRIVATE -march=${isa})
  endif()
  target_precompile_headers(${name} PRIVATE <algorithm> core/isa.h kernels/simd.h)
  list(APPEND objects $<TARGET_OBJECTS:${name}>)
endforeach()

if(KERNELWIRE_MODULE)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB module_sources CONFIGURE_DEPENDS python/*.cpp)
  add_library(bindings OBJECT ${module_sources})
  target_link_libraries(bindings PRIVATE pybind11::module)
  set_target_properties(bindings PROPERTIES UNITY_BUILD ON)  # pybind11 is slow to compile.
  target_compile_options(bindings PRIVATE $<$<CONFIG:Release>:-O1>)
  pybind11_add_module(_native NO_EXTRAS $<TARGET_OBJECTS:bindings> ${objects})
  target_link_libraries(_native PRIVATE Threads::Threads)
  install(TARGETS _native DESTINATION kernelwire_server)
endif()

# Built only when it is named, from the same objects as the module.
file(GLOB check_sources CONFIGURE_DEPENDS check/*.cpp)
add_library(checks OBJECT EXCLUDE_FROM_ALL ${check_sources})
add_executable(self_check EXCLUDE_FROM_ALL $<TARGET_OBJECTS:checks> ${objects})
target_link_libraries(self_check PRIVATE Threads::Threads)

// The named tuples that the module gives to Python, and takes from it.
#pragma once

#include "python/views.h"
#include "state/receipts.h"

namespace kw {

// A `View`.
pybind11::object make_view(pybind11::object storage, DType dtype, std::span<const int64_t> shape,
                           std::span<const int64_t> strides, int64_t offset);
// A row-major one.
pybind11::object make_view(pybind11::object storage, DType dtype, std::span<const int64_t> shape,
                           int64_t offset);
pybind11::tuple tuple_of(std::span<const int64_t> numbers);

// A `TensorSpec`.
pybind11::object make_spec(const Spec& spec);
Spec read_spec(pybind11::handle spec);

// A `Receipt`, and the fields of one.
pybind11::object make_receipt(const Receipt& receipt);
Receipt read_receipt(pybind11::handle receipt);

}  // namespace kw

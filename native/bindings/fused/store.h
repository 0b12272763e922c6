// Where nodes end: in a new array, in the user's array, in a reduction, or in NumPy's hands.
#pragma once

#include "bindings/fused/node.h"

namespace tensormap::fused::python {

// The array of a node, whose contents may be pending. Any other value is given back.
nb::object materialize(nb::handle value);

// Finishes all that this thread has put off.
void settle();

// Settles, and makes the call with arrays in place of nodes.
nb::object call_as_written(nb::handle function, Arguments arguments, nb::handle keywords = {});
// The same for an operator, which may reuse a temporary operand as it would have in the user's
// code.
nb::object operate_as_written(Operation& operation, Arguments operands,
                              std::span<const bool> temporary);

// Records `target[...] = value`, or `target[mask] = value`. False if NumPy must do it.
bool store(Operation& operation, PyArrayObject* target, nb::handle value, nb::handle mask = {});

// Records a ufunc with its `out`. False if NumPy must do it.
bool apply_into(Operation& operation, nb::handle function, Arguments operands, PyArrayObject* out);

// Whether `work` in `steps` operations is worth recording.
bool pays(int64_t work, int steps);

// Set when a statement's outcome was not trusted.
inline constexpr char kRepeated[] =
    "NumPy ran it again, for an error or a value that only it can settle";

}  // namespace tensormap::fused::python

// The plain path: a call on NumPy arrays and scalars alone is read without running any Python.
// Every other call, and every call with an error in it, takes the general path in calls.py.
#pragma once

#include <vector>

#include "bindings/runtime/task.h"

namespace tensormap::bindings {

// Fills `call` and appends to `accesses`, or returns false. `args[0]` is the function.
bool read_plain_call(PyObject* const* args, size_t positional, PyObject* kwnames, Call& call,
                     std::vector<Access>& accesses);

// Appends the accesses of (view, is written) pairs.
void read_accesses(nb::list views, std::vector<Access>& accesses);

void bind_plain_call(nb::module_ module);

}  // namespace tensormap::bindings

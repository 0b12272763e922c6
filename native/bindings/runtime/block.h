// Which `with` block is open: where a call to a @tm.task function goes.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

// The context variable that holds the innermost block, or None. It is None inside every task.
extern PyObject* current_block;

void bind_block(nb::module_ module);

}  // namespace tensormap::bindings

// tm.div_grad, split into what needs the GIL and what does not.
#pragma once

#include <memory>

#include "bindings/native_call.h"

namespace tensormap::bindings {

// Checks everything and allocates missing outputs, but reads no array's contents. `out` is None or
// a pair, and the call's result is (dx1, dx2). In a task, a `core_mask` of None means one thread.
std::unique_ptr<NativeCall> prepare_div_grad(nb::handle dy, nb::handle x1, nb::handle x2,
                                             nb::handle out, bool accumulate, nb::handle core_mask,
                                             bool in_task);

// Prepares and runs at once.
nb::object div_grad(nb::handle dy, nb::handle x1, nb::handle x2, nb::handle out,
                    nb::handle accumulate, nb::handle core_mask);

}  // namespace tensormap::bindings

// tm.div_grad, split into what needs the GIL and what does not.
#pragma once

#include <memory>

#include "bindings/native_call.h"
#include "kernels/div_grad.h"

namespace tensormap::bindings {

// Checks everything and allocates missing outputs, but reads no array's contents. `out` is None or
// a pair, and the call's result is (dx1, dx2), with None in both for a gradient that is not needed.
// `needs` is a pair, or null for both. In a task, a `core_mask` of None means one thread.
std::unique_ptr<NativeCall> prepare_div_grad(nb::handle dy, nb::handle x1, nb::handle x2,
                                             nb::handle out, bool accumulate, nb::handle core_mask,
                                             bool in_task, nb::handle needs = {});

// Prepares and runs at once.
nb::object div_grad(nb::handle dy, nb::handle x1, nb::handle x2, nb::handle out,
                    nb::handle accumulate, nb::handle core_mask, nb::handle needs);

// Runs a checked call. It is entered with the GIL, which it keeps only if the call is small.
void run_releasing_gil(const kernels::DivGrad& call, kernels::Team& team);

}  // namespace tensormap::bindings

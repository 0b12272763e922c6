// Calls to a C function pointer with a signature that is known only at run time (tm.native).
#pragma once

#include <memory>

#include "bindings/native_call.h"

namespace tensormap::bindings {

bool is_foreign(PyObject* object);

// Converts and checks the arguments. `kwnames` need not be valid.
std::unique_ptr<NativeCall> prepare_foreign(nb::handle function, nb::handle args,
                                            nb::handle kwnames);

void bind_foreign(nb::module_ module);

}  // namespace tensormap::bindings

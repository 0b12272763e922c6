// Records a reduction, where its order can be NumPy's.
#pragma once

#include "bindings/fused/node.h"

namespace tensormap::fused::python {

// `form` is a Reduce of _parallel/forms.py. Gives null if NumPy must do it.
nb::object reduce(Operation& operation, nb::handle form);

}  // namespace tensormap::fused::python

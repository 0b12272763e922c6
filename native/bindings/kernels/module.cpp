#include "bindings/module.h"

void tensormap::bindings::bind_kernels(nb::module_) {}

#include "bindings/module.h"

void tensormap::bindings::bind_runtime(nb::module_) {}

#include "bindings/module.h"

void tensormap::bindings::bind_layout(nb::module_) {}

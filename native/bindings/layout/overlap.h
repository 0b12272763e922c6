// tensormap.overlaps, and the native half of tensormap.explain.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

void bind_overlap(nb::module_ module);

}  // namespace tensormap::bindings

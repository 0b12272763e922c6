// The methods of tensormap.TensorMap.
#pragma once

#include "bindings/python.h"
#include "map/tensor_map.h"

namespace tensormap::bindings {

// What TensorMap.stats() returns.
nb::dict stats_to_python(const MapStats& stats);

void bind_tensor_map(nb::module_ module);

}  // namespace tensormap::bindings

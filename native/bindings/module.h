// The submodules of tensormap._native, each filled by the folder of its name.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

void bind_layout(nb::module_ module);
void bind_kernels(nb::module_ module);
void bind_fused(nb::module_ module);
void bind_calls(nb::module_ module);
void bind_runtime(nb::module_ module);
void bind_verify(nb::module_ module);

}  // namespace tensormap::bindings

#define TENSORMAP_IMPORT_NUMPY
#include "bindings/module.h"

NB_MODULE(_native, module) {
  using namespace tensormap::bindings;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  module.attr("__version__") = TENSORMAP_VERSION;
  bind_layout(module.def_submodule("layout"));
  bind_kernels(module.def_submodule("kernels"));
  bind_fused(module.def_submodule("fused"));
  bind_calls(module.def_submodule("calls"));
  bind_runtime(module.def_submodule("runtime"));
  bind_verify(module.def_submodule("verify"));
}

#include "bindings/module.h"

#include "bindings/layout/described.h"
#include "bindings/layout/overlap.h"
#include "bindings/layout/tensor_map.h"

void tensormap::bindings::bind_layout(nb::module_ module) {
  bind_described(module);
  bind_overlap(module);
  bind_tensor_map(module);
}

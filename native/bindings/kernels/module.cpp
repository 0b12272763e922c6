#include "bindings/module.h"

#include "bindings/kernels/autograd.h"
#include "bindings/kernels/div_grad.h"
#include "kernels/instruction_sets.h"

void tensormap::bindings::bind_kernels(nb::module_ module) {
  module.def("div_grad", div_grad, nb::arg().none(), nb::arg().none(), nb::arg().none(),
             nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none());
  module.def("div_grad_for_autograd", div_grad_for_autograd);
  module.def("instruction_set", [] { return kernels::instruction_set().name; });
  module.def("instruction_sets", [] {
    nb::list names;
    for (const auto& set : kernels::instruction_sets()) names.append(set.name);
    return names;
  });
}

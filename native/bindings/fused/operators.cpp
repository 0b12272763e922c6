// `a + b`, `-a`, `a < b` and `a += b`.
#include "bindings/fused/batch.h"
#include "bindings/fused/store.h"
#include "bindings/fused/triage.h"

namespace tensormap::fused::python {

nb::object operate(Operation& operation, Arguments operands) {
  const Route route = triage(operation, operands);
  if (route == Route::now) {
    return checked(
        PyObject_Vectorcall(operation.function.ptr(), operands.data(), operands.size(), nullptr));
  }
  std::array<bool, 2> temporary{};
  for (size_t i = 0; i < operands.size(); ++i) {
    temporary[i] = as_node(operands[i]) || is_temporary(operands[i]);
  }
  if (route == Route::fuse) {
    if (nb::object node = apply_node(operation, operation.function, operands)) return node;
  }
  return operate_as_written(operation, operands, temporary);
}

nb::object operate_in_place(Operation& operation, nb::handle target, nb::handle value) {
  PyObject* const operands[] = {target.ptr(), value.ptr()};
  const Route route = triage(operation, operands, is_array(target));
  if (route == Route::now) {
    return checked(PyObject_Vectorcall(operation.in_place.ptr(), operands, 2, nullptr));
  }
  if (route == Route::fuse && is_array(target)) {
    if (apply_into(operation, operation.function, operands, as_array(target))) {
      return nb::borrow(target);
    }
  } else if (route == Route::fuse && is_number(target)) {
    return operate(operation, operands);  // a number has no operator in place
  } else if (route == Route::fuse) {
    // The target is the elements that `a[mask] += b` selected.
    const Rule& rule = rule_for(operation.function, operands);
    if (rule.refusal.empty() && rule.output == as_node(target)->layout.type && as_lazy(target)) {
      if (nb::object node = apply_node(operation, operation.function, operands)) {
        as_node(node)->written = {operation.in_place, operands};
        return node;
      }
    }
  }
  return call_as_written(operation.in_place, operands);
}

}  // namespace tensormap::fused::python

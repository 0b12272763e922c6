#include "bindings/fused/triage.h"

#include "bindings/fused/batch.h"
#include "kernels/fused/stages.h"

namespace tensormap::fused::python {

Route triage(Operation& operation, Arguments operands, bool writes) {
  std::array<int64_t, kMostAxes> extents;  // of the broadcast result, from the last axis
  int ndim = -1;
  bool nodes = false, others = false, numeric = true;
  for (PyObject* operand : operands) {
    if (is_array(operand)) {
      PyArrayObject* const array = as_array(operand);
      const int own = PyArray_NDIM(array);
      numeric &= PyArray_ISNUMBER(array) && own <= kMostAxes;
      for (int i = 0; i < std::min(own, kMostAxes); ++i) {
        extents[i] = std::max<int64_t>(i < ndim ? extents[i] : 0, PyArray_DIM(array, own - 1 - i));
      }
      ndim = std::max(ndim, std::min(own, kMostAxes));
    } else if (as_node(operand)) {
      nodes = true;
    } else {
      others |= !is_number(operand);
    }
  }
  if (others && std::ranges::all_of(operands, [](PyObject* v) { return is_plain_scalar(v); }))
    return Route::now;
  if (others || !numeric) {
    const auto is_arraylike = [](PyObject* value) {
      return as_node(value) || nb::type_lookup(nb::handle(value).type(), "__array__").is_valid();
    };
    if (!operation.refusal.load(std::memory_order_relaxed) &&
        std::ranges::any_of(operands,
                            [&](PyObject* v) { return !is_number(v) && is_arraylike(v); })) {
      operation.refuse(others ? kOtherType : kOtherDtype);
    }
    return Route::settled;
  }
  if (nodes) return Route::fuse;
  if (ndim < 0) return Route::now;

  double size = 1;
  for (int i = 0; i < ndim; ++i) size *= static_cast<double>(extents[i]);
  if (operation.is_large(size)) return Route::fuse;
  if (!Batch::idle()) {
    if (size >= static_cast<double>(thresholds.elements)) return Route::fuse;
    const auto pending = [](PyObject* operand) {
      return is_array(operand) && Batch::current().will_write(as_array(operand));
    };
    if (writes) return Route::fuse;
    if (std::ranges::any_of(operands, pending)) {
      if (!Batch::current().is_light()) return Route::fuse;
      Batch::current().run();
    }
  }
  operation.refuse(kSmall);
  return Route::now;
}

}  // namespace tensormap::fused::python

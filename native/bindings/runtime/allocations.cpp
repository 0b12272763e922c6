#include "bindings/runtime/allocations.h"

namespace tensormap::bindings {
namespace {

bool refers_to(const nb::object& weak, PyObject* object) {
  if (!weak.is_valid()) return false;
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* target = nullptr;
  PyWeakref_GetRef(weak.ptr(), &target);
  return nb::steal(target).ptr() == object;
#else
  return PyWeakref_GET_OBJECT(weak.ptr()) == object;
#endif
}

// An array with this layout, over memory that may be gone: it is for LogicalTensor.of alone.
nb::object phantom_array(const int64_t* words, nb::handle base) {
  const int axes = static_cast<int>(words[2]);
  const std::vector<npy_intp> sizes(words + 3, words + 3 + 2 * axes);
  const bool is_number = words[1] >= 0;
  PyObject* array = PyArray_New(&PyArray_Type, axes, sizes.data(),
                                is_number ? static_cast<int>(words[1]) : NPY_VOID,
                                sizes.data() + axes, reinterpret_cast<void*>(words[0]),
                                is_number ? 0 : static_cast<int>(-words[1] - 1), 0, nullptr);
  if (!array) throw nb::python_error();
  nb::object phantom = nb::steal(array);
  if (base &&
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), base.inc_ref().ptr())) {
    throw nb::python_error();
  }
  return phantom;
}

}  // namespace

int64_t Allocations::number(PyObject* view) {
  PyArrayObject* array = owner_of(view);
  if (!array) return 0;
  auto* owner = reinterpret_cast<PyObject*>(array);
  nb::object weak;
  for (;; weak = nb::weakref(owner)) {  // outside the lock: it may start a garbage collection
    nb::ft_lock_guard guard(mutex_);
    if (last_ && refers_to(last_->weak, owner)) return last_->number;
    Known& known = *(last_ = &known_[owner]);
    if (refers_to(known.weak, owner)) return known.number;
    if (!weak.is_valid()) continue;
    int64_t layout[kLongestLayout];
    layouts_.insert(layouts_.end(), layout, write_layout(array, layout));
    known = {std::move(weak), ++count_};
    return count_;
  }
}

nb::list Allocations::owners() {
  mutex_.lock();
  const std::vector<int64_t> layouts = layouts_;
  mutex_.unlock();
  nb::list owners;
  for (size_t at = 0; at < layouts.size(); at += layout_length(&layouts[at])) {
    owners.append(phantom_array(&layouts[at], nb::handle()));
  }
  return owners;
}

void bind_allocations(nb::module_ module) {
  module.def("phantom", [](nb::bytes layout, nb::handle owner) {
    return phantom_array(static_cast<const int64_t*>(layout.data()), owner);
  });
  module.def("owner_of", [](nb::handle view) {
    auto* owner = reinterpret_cast<PyObject*>(owner_of(view.ptr()));
    return owner ? nb::borrow(owner) : nb::none();
  });
}

}  // namespace tensormap::bindings

#include "bindings/runtime/allocations.h"

#include <atomic>

#include "bindings/calls/objects.h"

namespace tensormap::bindings {
namespace {

// An array that owns its memory holds a capsule with the functions that free it. One of ours, with
// the same functions, takes its place: it dies with the array, and so names that array alone.
struct Tag {
  PyObject* original;
  uint64_t number;
};

constexpr const char* kHandlerName = "mem_handler";
std::atomic<uint64_t> last_tag{0};

void release_tag(PyObject* capsule) {
  const std::unique_ptr<Tag> tag(static_cast<Tag*>(PyCapsule_GetContext(capsule)));
  Py_DECREF(tag->original);
}

// 0 for memory that NumPy did not allocate.
uint64_t tag_of(PyArrayObject* owner) {
  nb::ft_object_guard guard(reinterpret_cast<PyObject*>(owner));
  PyObject*& handler = reinterpret_cast<PyArrayObject_fields*>(owner)->mem_handler;
  if (!handler) return 0;
  if (PyCapsule_GetDestructor(handler) != release_tag) {
    void* functions = PyCapsule_GetPointer(handler, kHandlerName);
    if (!functions) throw nb::python_error();
    auto tag = std::make_unique<Tag>(Tag{handler, ++last_tag});
    handler = checked(PyCapsule_New(functions, kHandlerName, release_tag)).release().ptr();
    PyCapsule_SetContext(handler, tag.release());
  }
  return static_cast<Tag*>(PyCapsule_GetContext(handler))->number;
}

// An array with this layout, over memory that may be gone: it is for LogicalTensor.of alone.
nb::object layout_only_array(const int64_t* words, nb::handle base) {
  const int axes = static_cast<int>(words[2]);
  const std::vector<npy_intp> sizes(words + 3, words + 3 + 2 * axes);
  const bool is_number = words[1] >= 0;
  PyObject* array = PyArray_New(&PyArray_Type, axes, sizes.data(),
                                is_number ? static_cast<int>(words[1]) : NPY_VOID,
                                sizes.data() + axes, reinterpret_cast<void*>(words[0]),
                                is_number ? 0 : static_cast<int>(-words[1] - 1), 0, nullptr);
  if (!array) throw nb::python_error();
  nb::object result = nb::steal(array);
  if (base &&
      PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array), base.inc_ref().ptr())) {
    throw nb::python_error();
  }
  return result;
}

}  // namespace

int64_t Allocations::number(PyArrayObject* owner) {
  const uint64_t tag = owner ? tag_of(owner) : 0;
  if (!tag) return 0;
  const npy_intp bytes = PyArray_NBYTES(owner);
  nb::ft_lock_guard guard(mutex_);
  KnownArray& known = arrays_[tag];
  if (known.data == PyArray_DATA(owner) && known.bytes == bytes) return known.number;
  int64_t layout[kLongestLayout];
  layouts_.emplace_back(layout, write_layout(owner, layout));
  known = {PyArray_DATA(owner), bytes, static_cast<int64_t>(layouts_.size())};
  return known.number;
}

int64_t Allocations::number_of_object(PyObject* object) {
  if (!PyType_SUPPORTS_WEAKREFS(Py_TYPE(object))) return 0;
  nb::object weak = nb::weakref(object);  // the same one for as long as we hold it
  nb::ft_lock_guard guard(mutex_);
  KnownObject& known = objects_[object];
  if (known.weak.is(weak)) return known.number;
  std::swap(known.weak, weak);
  layouts_.emplace_back();
  return known.number = static_cast<int64_t>(layouts_.size());
}

nb::list Allocations::owners() {
  mutex_.lock();
  const std::vector<std::vector<int64_t>> layouts = layouts_;
  mutex_.unlock();
  nb::list owners;
  for (const std::vector<int64_t>& layout : layouts) {
    owners.append(layout.empty() ? nb::none() : layout_only_array(layout.data(), nb::handle()));
  }
  return owners;
}

void bind_allocations(nb::module_ module) {
  module.def("layout_only_array", [](nb::bytes layout, nb::handle owner) {
    return layout_only_array(static_cast<const int64_t*>(layout.data()), owner);
  });
  module.def("owner_of", [](nb::handle view) {
    auto* owner = reinterpret_cast<PyObject*>(owner_of(view.ptr()));
    return owner ? nb::borrow(owner) : nb::none();
  });
}

}  // namespace tensormap::bindings

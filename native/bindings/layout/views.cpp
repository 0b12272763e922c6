#include "bindings/layout/views.h"

#include "bindings/layout/read_view.h"

namespace tensormap::bindings {

ViewInfo append_accesses(PyObject* object, bool write, std::vector<Access>& out) {
  const auto append = [&](const Strided& part) {
    if (out.emplace_back(part, write).footprint.empty()) out.pop_back();
  };
  if (PyArrayObject* array = as_plain_array(object)) {
    append(strided_of(array));
    return {true, PyArray_ISWRITEABLE(array) != 0, true, false};
  }
  if (const Described* described = as_described(object)) {
    for (const Footprint& footprint : described->footprints) {
      if (!footprint.empty()) out.emplace_back(footprint, write);
    }
    return {true, true, true, true};
  }
  return read_view(object, std::ref(append));
}

}  // namespace tensormap::bindings

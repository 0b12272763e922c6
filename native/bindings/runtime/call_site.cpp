#include "bindings/runtime/call_site.h"

#include <frameobject.h>

namespace tensormap::bindings {
namespace {

PyObject* own_folder = nullptr;  // set once, on import

PyCodeObject* as_code(const nb::object& code) {
  return reinterpret_cast<PyCodeObject*>(code.ptr());
}

}  // namespace

CallSite CallSite::here() {
  CallSite site;
  nb::object held = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; held.is_valid(); ++site.depth) {
    auto* frame = reinterpret_cast<PyFrameObject*>(held.ptr());
    site.code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    site.instruction = PyFrame_GetLasti(frame);
    PyObject* file = as_code(site.code)->co_filename;
    if (!own_folder || PyUnicode_Tailmatch(file, own_folder, 0, PY_SSIZE_T_MAX, -1) != 1) break;
    held = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return site;
}

nb::tuple CallSite::location() const {
  if (!code.is_valid()) return nb::make_tuple("<unknown>", 0);
  return nb::make_tuple(nb::handle(as_code(code)->co_filename),
                        PyCode_Addr2Line(as_code(code), instruction));
}

void bind_call_site(nb::module_ module) {
  module.def("hide_frames_under", [](nb::str folder) { own_folder = folder.release().ptr(); });
}

}  // namespace tensormap::bindings

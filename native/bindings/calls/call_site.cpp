#include "bindings/calls/call_site.h"

#include <frameobject.h>

namespace tensormap::bindings {
namespace {

PyObject* own_folders = nullptr;  // a tuple, set once, on import

bool is_ours(PyObject* file) {
  // Most calls come from the file that the last one came from. Each thread keeps one name alive.
  static thread_local PyObject* last_of_users = nullptr;
  if (file == last_of_users) return false;
  for (Py_ssize_t i = 0; own_folders && i < PyTuple_GET_SIZE(own_folders); ++i) {
    PyObject* folder = PyTuple_GET_ITEM(own_folders, i);
    if (PyUnicode_Tailmatch(file, folder, 0, PY_SSIZE_T_MAX, -1) == 1) return true;
  }
  Py_XSETREF(last_of_users, Py_NewRef(file));
  return false;
}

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
    if (!is_ours(as_code(site.code)->co_filename)) break;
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
  module.def("call_site", [] { return CallSite::here().location(); });
  module.def("hide_frames_under", [](nb::tuple folders) { own_folders = folders.release().ptr(); });
}

}  // namespace tensormap::bindings

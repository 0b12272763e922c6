#include "bindings/layout/read_view.h"

#include <numpy/arrayscalars.h>

#include <atomic>
#include <cstring>

#include "bindings/layout/dlpack.h"

namespace tensormap::bindings {
namespace {

// Rare kinds of view are read by Python code.
nb::object source(const char* function) {
  static std::atomic<PyObject*> module;  // no static initialiser: an import may drop the GIL
  if (!module) module = nb::module_::import_("tensormap._layout.sources").release().ptr();
  return nb::handle(module.load()).attr(function);
}

// By name, so that neither module has to be imported.
bool is_instance(PyObject* object, const char* type_name) {
  PyObject* mro = Py_TYPE(object)->tp_mro;
  for (Py_ssize_t i = 0; i + 1 < PyTuple_GET_SIZE(mro); ++i) {
    const char* name = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(mro, i))->tp_name;
    if (name[0] == type_name[0] && std::strcmp(name, type_name) == 0) return true;
  }
  return false;
}

// The object that `object` has its memory from, or null.
PyObject* lender_of(PyObject* object) {
  if (PyArray_Check(object)) return PyArray_BASE(reinterpret_cast<PyArrayObject*>(object));
  if (PyMemoryView_Check(object)) return PyMemoryView_GET_BASE(object);
  if (PyArray_IsScalar(object, Void)) return reinterpret_cast<PyVoidScalarObject*>(object)->base;
  // as_strided and sliding_window_view put this between a view and its array, which it keeps.
  if (!is_instance(object, "DummyArray")) return nullptr;
  return nb::getattr(object, "base", nb::none()).ptr();
}

// Gives `view`, which is in host memory, and its place in a file if `object` is a mapping of one.
void give_with_file(PyObject* object, const Strided& view, const PartSink& sink) {
  sink(view);
  while (PyObject* lender = lender_of(object)) object = lender;
  if (!is_instance(object, "mmap.mmap")) return;
  const nb::object place = source("file_behind")(nb::handle(object), view.offset);
  if (place.is_none()) return;
  Strided in_file = view;
  in_file.storage = {Storage::Kind::file, nb::cast<uint64_t>(place[0]),
                     nb::cast<uint64_t>(place[1])};
  in_file.offset = nb::cast<int64_t>(place[2]);
  sink(in_file);
}

ViewInfo read_array(PyObject* object, const PartSink& sink) {
  auto* array = reinterpret_cast<PyArrayObject*>(object);
  give_with_file(object, strided_of(array), sink);
  if (is_instance(object, "MaskedArray")) {
    const nb::object mask = nb::getattr(object, "_mask", nb::none());
    if (PyArray_Check(mask.ptr())) sink(strided_of(reinterpret_cast<PyArrayObject*>(mask.ptr())));
  }
  return {true, PyArray_ISWRITEABLE(array) != 0, true, false};
}

// NumPy's scalars are copies, but for an element of a structured array.
ViewInfo read_scalar(PyObject* object, const PartSink& sink) {
  if (!PyArray_IsScalar(object, Void) || !lender_of(object)) return {};
  const auto* record = reinterpret_cast<PyVoidScalarObject*>(object);
  give_with_file(object,
                 {{}, reinterpret_cast<int64_t>(record->obval), PyDataType_ELSIZE(record->descr)},
                 sink);
  return {true, (record->flags & NPY_ARRAY_WRITEABLE) != 0, true, false};
}

// Not a view, with the Python error set, if the object refuses.
ViewInfo read_buffer(PyObject* object, const PartSink& sink) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object, &buffer, PyBUF_STRIDES) != 0) return {};
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  give_with_file(object,
                 {{},
                  reinterpret_cast<int64_t>(buffer.buf),
                  buffer.itemsize,
                  static_cast<size_t>(buffer.ndim),
                  as_int64(buffer.shape),
                  as_int64(buffer.strides)},
                 sink);
  return {true, !buffer.readonly, true, false};
}

ViewInfo read_torch(PyObject* object, const PartSink& sink) {
  ViewInfo info{true, true, true, false};
  for (nb::handle tuple : source("torch_parts")(nb::handle(object))) {
    const Part part(tuple);
    info.on_host &= part.storage.kind != Storage::Kind::device;
    info.logical |= part.storage.kind == Storage::Kind::logical;
    sink(part.strided());
  }
  return info;
}

}  // namespace

ViewInfo read_view(PyObject* object, const PartSink& sink) {
  if (PyArray_Check(object)) return read_array(object, sink);
  if (PyArray_IsScalar(object, Generic)) return read_scalar(object, sink);
  static PyObject* const dlpack = PyUnicode_InternFromString("__dlpack__");
  const bool has_dlpack = nb::type_lookup(nb::handle(object).type(), nb::handle(dlpack)).is_valid();
  if (PyObject_CheckBuffer(object)) {
    if (const ViewInfo info = read_buffer(object, sink); info.is_view) return info;
    if (!has_dlpack) throw nb::python_error();
    PyErr_Clear();  // an array on a device may refuse the one protocol and speak the other
  }
  if (!has_dlpack) return {};
  // torch's own DLPack refuses tensors that require a gradient, and is slow.
  if (is_instance(object, "torch._C.TensorBase")) return read_torch(object, sink);
  return read_dlpack(source("dlpack_capsule")(nb::handle(object)), sink);
}

}  // namespace tensormap::bindings

// `a[key]`, `a[key] = b` and `a.name`.
#include "bindings/fused/batch.h"
#include "bindings/fused/store.h"

namespace tensormap::fused::python {
namespace {

constexpr char kFancy[] = "it indexes with an array or a list";

bool is_large(const Operation& operation, PyArrayObject* array) {
  return !Batch::idle() || operation.is_large(static_cast<double>(size_of(array)));
}

// Whether `key` is a boolean array of the shape of `array`.
bool is_mask_of(PyArrayObject* array, nb::handle key) {
  if (refuse_source(array) || size_of(array) < 2) return false;
  if (const Node* node = as_node(key);
      node ? node->mask.is_valid() : !is_array(key) || refuse_source(as_array(key))) {
    return false;
  }
  const Layout mask = layout_in(key);
  return mask.type == NPY_BOOL && mask.shape == layout_of(array).shape;
}

// Whether the subscript runs no code of the user's, and reads no array.
bool is_lookup(nb::handle container, nb::handle key) {
  PyObject* const object = container.ptr();
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) return is_basic_index(key);
  return PyDict_CheckExact(object) && is_plain_scalar(key);
}

// The view that `array[key] = ...` writes, or null if NumPy would raise.
nb::object target_view(nb::handle array, nb::handle key) {
  nb::object view = nb::steal(PyObject_GetItem(array.ptr(), key.ptr()));
  if (!view) PyErr_Clear();
  if (!view || is_array(view)) return view;
  const nb::object items = PyTuple_Check(key.ptr()) ? nb::borrow(key) : nb::make_tuple(key);
  return array[items + nb::make_tuple(nb::ellipsis())];
}

bool is_same_view(PyArrayObject* a, nb::handle other) {
  PyArrayObject* const b = as_array(other);
  return is_array(other) && PyArray_DATA(a) == PyArray_DATA(b) && !refuse_target(a) &&
         !refuse_source(b) && layout_of(a) == layout_of(b);
}

bool record_assignment(Operation& operation, nb::handle value, nb::handle array, nb::handle key) {
  if (!PyArray_ISNUMBER(as_array(array))) return decline(operation, kOtherDtype);
  if (!is_large(operation, as_array(array))) return decline(operation, kSmall);
  if (is_mask_of(as_array(array), key)) return store(operation, as_array(array), value, key);
  if (!is_basic_index(key)) return decline(operation, kFancy);
  const nb::object view = target_view(array, key);
  if (!view) return false;
  if (is_same_view(as_array(view), value)) return true;  // the last step of `a[key] += b`
  if (PyArray_NDIM(as_array(view)) == 0 && !is_number(value)) return false;
  if (!is_large(operation, as_array(view))) return decline(operation, kSmall);
  return store(operation, as_array(view), value);
}

// Whether finding the attribute runs no code of the user's, and reads no array.
bool is_plain_attribute(nb::handle object, nb::handle name) {
  PyTypeObject* const type = Py_TYPE(object.ptr());
  if (PyModule_CheckExact(object.ptr())) {
    return PyDict_Contains(PyModule_GetDict(object.ptr()), name.ptr()) == 1;
  }
  if (is_array(object) || is_number(object)) return true;
  if (type->tp_getattro != PyObject_GenericGetAttr) return false;
  const nb::object found = nb::type_lookup(object.type(), name);
  if (!found) return true;
  PyTypeObject* const kind = Py_TYPE(found.ptr());
  return !kind->tp_descr_get || kind == &PyFunction_Type || kind == &PyMemberDescr_Type ||
         kind == &PyMethodDescr_Type || kind == &PyStaticMethod_Type;
}

}  // namespace

nb::object get_item(Operation& operation, nb::handle container, nb::handle key) {
  const nb::object object = materialize(container);
  const auto read = [&](nb::handle index) {
    return checked(PyObject_GetItem(object.ptr(), index.ptr()));
  };
  if (!is_array(object)) {
    const nb::object index = materialize(key);
    if (!Batch::idle() && !is_lookup(object, index)) settle();
    return read(index);
  }
  PyArrayObject* const array = as_array(object);
  if (is_basic_index(key)) {
    nb::object item = read(key);
    if (is_array(item) || Batch::idle() || !Batch::current().will_write(array)) return item;
    Batch::current().run();
    return read(key);
  }
  if (is_large(operation, array)) {
    if (operation.selects && is_mask_of(array, key)) return select_node(operation, object, key);
    operation.refuse(kFancy);
  }
  const nb::object index = materialize(key);
  settle();
  return read(index);
}

void set_item(Operation& operation, nb::handle value, nb::handle container, nb::handle key) {
  if (is_array(container) && record_assignment(operation, value, container, key)) return;
  const nb::object item = materialize(value), index = materialize(key);
  settle();
  if (PyObject_SetItem(container.ptr(), index.ptr(), item.ptr()) < 0) throw nb::python_error();
}

nb::object get_attribute(Operation& operation, nb::handle value) {
  const nb::object object = materialize(value);
  if (!Batch::idle() && !is_plain_attribute(object, operation.name)) settle();
  return checked(PyObject_GetAttr(object.ptr(), operation.name.ptr()));
}

}  // namespace tensormap::fused::python

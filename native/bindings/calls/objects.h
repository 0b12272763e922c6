// Small steps over Python's C API that run no code of the user's, with or without a GIL.
#pragma once

#include "bindings/python.h"
#include "scheduler/spin_lock.h"

namespace tensormap::bindings {

// Guards a table that every caller reaches with the interpreter attached. No Python object is made
// or freed under it.
#ifdef Py_GIL_DISABLED
using TableLock = SpinLock;
#else
struct TableLock {
  void lock() {}
  void unlock() {}
};
#endif

inline nb::object checked(PyObject* fresh) {
  if (!fresh) throw nb::python_error();
  return nb::steal(fresh);
}

inline nb::object or_none(const nb::object& object) {
  return object.is_valid() ? object : nb::none();
}

// It lives as long as the process.
inline PyObject* interned(const char* text) {
  return checked(PyUnicode_InternFromString(text)).release().ptr();
}

// No object if the key is missing.
inline nb::object dict_item(PyObject* dict, PyObject* key) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* item = nullptr;
  if (PyDict_GetItemRef(dict, key, &item) < 0) throw nb::python_error();
  return nb::steal(item);
#else
  return nb::borrow(PyDict_GetItem(dict, key));
#endif
}

// No object if the target is gone.
inline nb::object weak_target(nb::handle weak) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* target = nullptr;
  PyWeakref_GetRef(weak.ptr(), &target);
  return nb::steal(target);
#else
  PyObject* target = PyWeakref_GET_OBJECT(weak.ptr());
  return nb::borrow(target == Py_None ? nullptr : target);
#endif
}

// No object if the variable is not assigned.
inline nb::object cell_value(PyObject* cell) { return nb::steal(PyCell_Get(cell)); }

// No object if the slot is not assigned.
inline nb::object slot_value(PyObject* object, PyObject* name) {
  const nb::object slot = nb::type_lookup(nb::handle(object).type(), nb::handle(name));
  if (!slot.is_valid() || !Py_IS_TYPE(slot.ptr(), &PyMemberDescr_Type)) return {};
  PyObject* value = PyMemberDescr_Type.tp_descr_get(slot.ptr(), object, nullptr);
  if (!value) PyErr_Clear();
  return nb::steal(value);
}

// The instance's own dict, whatever its class says `__dict__` is.
inline nb::object instance_dict(PyObject* object) {
  return checked(PyObject_GenericGetDict(object, nullptr));
}

// Calls `each(key or null, item)` for a list, a tuple or a dict, of any subclass. `each` must not
// run Python code.
template <class Each>
void for_each_item(PyObject* container, Each each) {
  nb::ft_object_guard guard(container);
  if (PyDict_Check(container)) {
    PyObject *key, *item;
    for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &item);) each(key, item);
    return;
  }
  PyObject** items = PySequence_Fast_ITEMS(container);
  for (Py_ssize_t i = 0, size = Py_SIZE(container); i < size; ++i) each(nullptr, items[i]);
}

// The container itself if `for_each_item` can read it, or else a list of a set's or a deque's
// items.
inline nb::object readable(PyObject* container) {
  if (PyList_Check(container) || PyDict_Check(container) || PyTuple_Check(container)) {
    return nb::borrow(container);
  }
  PyTypeObject* base = Py_TYPE(container);
  while (base->tp_base != &PyBaseObject_Type) base = base->tp_base;
  nb::ft_object_guard guard(container);
  return checked(PySequence_List(checked(base->tp_iter(container)).ptr()));
}

}  // namespace tensormap::bindings

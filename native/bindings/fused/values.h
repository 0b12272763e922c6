// What kind of thing a Python value is, as far as fusing goes. Nothing here runs Python code.
#pragma once

#include "bindings/python.h"
#include "kernels/fused/program.h"
#include "kernels/fused/view.h"

namespace tensormap::fused::python {

inline PyArrayObject* as_array(nb::handle value) {
  return reinterpret_cast<PyArrayObject*>(value.ptr());
}
inline bool is_array(nb::handle value) { return PyArray_CheckExact(value.ptr()); }

// Steals the result of a call to Python's C API, and throws if it failed.
inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

// Of an array that exists, or that NumPy would have made.
struct Layout {
  Shape shape;
  Extents strides{};
  int type = 0;

  bool operator==(const Layout&) const = default;
};

Layout layout_of(PyArrayObject* array);
int64_t itemsize_of(int type);
int64_t size_of(PyArrayObject* array);
Bounds bounds_of(PyArrayObject* array);

// Of a NumPy scalar of a numeric or boolean type, and of a Python bool. Otherwise -1.
int scalar_type(nb::handle value);
// Exactly a Python or NumPy number: operating on it runs no code of the user's.
bool is_number(nb::handle value);

inline bool is_plain_scalar(nb::handle value) {
  return value.is_none() || PyUnicode_CheckExact(value.ptr()) || is_number(value);
}

inline constexpr char kOtherDtype[] = "its dtype is not a plain numeric or boolean one";

// Why the array cannot be an operand, or a target, of a statement. Null if it can.
const char* refuse_source(PyArrayObject* array);
const char* refuse_target(PyArrayObject* array);

// The array, or other object, that keeps the memory alive.
PyObject* owner_of(PyArrayObject* array);
bool owns_memory(PyObject* owner);
bool has_weak_references(PyArrayObject* array);
// Whether only the interpreter's stack holds this argument, and it holds its own memory.
bool is_temporary(nb::handle argument);

// Integers, slices, None and Ellipsis, or a tuple of them.
bool is_basic_index(nb::handle key);

bool same_type(int a, int b);
CastFunction cast_between(int from, int to);
// Whether there is a cast that needs no checking.
bool always_casts(int from, int to);
// False unless the number becomes a `type` with no error and no warning.
bool convert_number(nb::handle number, int type, Item& item);

void load_numpy_types();

}  // namespace tensormap::fused::python

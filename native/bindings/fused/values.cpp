#include "bindings/fused/values.h"

#include <cmath>
#include <limits>

namespace tensormap::fused::python {
namespace {

// By how often they are met.
constexpr int kTypes[] = {NPY_DOUBLE,  NPY_LONG,       NPY_FLOAT,      NPY_INT,      NPY_BOOL,
                          NPY_CDOUBLE, NPY_UBYTE,      NPY_CFLOAT,     NPY_BYTE,     NPY_SHORT,
                          NPY_USHORT,  NPY_UINT,       NPY_ULONG,      NPY_LONGLONG, NPY_ULONGLONG,
                          NPY_HALF,    NPY_LONGDOUBLE, NPY_CLONGDOUBLE};
constexpr int kWarnsOnWrite = 1 << 31;  // NumPy's flag on the results of broadcast_arrays

struct Type {
  PyArray_Descr* descr;
  int64_t itemsize;
};
std::array<Type, NPY_NTYPES_LEGACY> types;

Numeric numeric(int type) { return {types[type].descr->kind, types[type].itemsize}; }

bool is_index(PyObject* value) {
  return PyLong_CheckExact(value) || PyTypeNum_ISINTEGER(scalar_type(value));
}

bool is_basic_item(PyObject* item) {
  if (!PySlice_Check(item)) return is_index(item) || item == Py_None || item == Py_Ellipsis;
  const auto* const slice = reinterpret_cast<PySliceObject*>(item);
  const auto plain = [](PyObject* bound) { return bound == Py_None || is_index(bound); };
  return plain(slice->start) && plain(slice->stop) && plain(slice->step);
}

// Whether `type` takes the value without overflow or underflow.
bool in_range(double value, int type) {
  if (!std::isfinite(value) || value == 0) return true;
  using Float = std::numeric_limits<float>;
  const double size = std::abs(value);
  if (type == NPY_HALF) return size >= 0x1p-14 && size <= 65504;
  return (type != NPY_FLOAT && type != NPY_CFLOAT) ||
         (size >= Float::min() && size <= Float::max());
}

bool converts_quietly(PyObject* number, int type) {
  if (PyBool_Check(number)) return true;
  if (PyLong_CheckExact(number) || PyTypeNum_ISINTEGER(scalar_type(number))) {
    if (PyTypeNum_ISINTEGER(type) && PyLong_CheckExact(number)) return true;  // or it raises
    int overflow;
    const long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow) return false;
    if (PyTypeNum_ISINTEGER(type)) return value >= 0 && value <= INT8_MAX;
    // A larger one may be rounded once or twice, depending on NumPy's path.
    return value >= -(1LL << 53) && value <= 1LL << 53 &&
           in_range(static_cast<double>(value), type);
  }
  if (PyTypeNum_ISINTEGER(type)) return false;
  if (PyFloat_Check(number)) return in_range(PyFloat_AS_DOUBLE(number), type);
  return PyComplex_Check(number) && PyTypeNum_ISCOMPLEX(type) &&
         in_range(PyComplex_RealAsDouble(number), type) &&
         in_range(PyComplex_ImagAsDouble(number), type);
}

}  // namespace

void load_numpy_types() {
  for (int type : kTypes) {
    types[type].descr = PyArray_DescrFromType(type);
    types[type].itemsize = PyDataType_ELSIZE(types[type].descr);
  }
}

Layout layout_of(PyArrayObject* array) {
  Layout layout{{PyArray_NDIM(array)}, {}, PyArray_TYPE(array)};
  for (int axis = 0; axis < layout.shape.ndim; ++axis) {
    layout.shape.extents[axis] = PyArray_DIM(array, axis);
    layout.strides[axis] = PyArray_STRIDE(array, axis);
  }
  return layout;
}

int64_t itemsize_of(int type) { return types[type].itemsize; }

int64_t size_of(PyArrayObject* array) {
  int64_t size = 1;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) size *= PyArray_DIM(array, axis);
  return size;
}

Bounds bounds_of(PyArrayObject* array) {
  const auto start = reinterpret_cast<intptr_t>(PyArray_DATA(array));
  Bounds bounds{start, start + PyArray_ITEMSIZE(array)};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const int64_t reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (reach < 0 ? bounds.low : bounds.high) += reach;
  }
  return bounds;
}

int scalar_type(nb::handle value) {
  if (PyBool_Check(value.ptr())) return NPY_BOOL;
  for (int type : kTypes) {
    if (Py_IS_TYPE(value.ptr(), types[type].descr->typeobj)) return type;
  }
  return -1;
}

bool is_number(nb::handle value) {
  PyObject* const object = value.ptr();
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyComplex_CheckExact(object) ||
         scalar_type(value) >= 0;
}

const char* refuse_source(PyArrayObject* array) {
  if (!PyTypeNum_ISNUMBER(PyArray_TYPE(array)) || PyDataType_METADATA(PyArray_DESCR(array))) {
    return kOtherDtype;
  }
  if (!PyArray_ISALIGNED(array) || !PyArray_ISNOTSWAPPED(array)) {
    return "an array is unaligned or byte-swapped";
  }
  return PyArray_NDIM(array) > kMostAxes ? "an array has more than 8 axes" : nullptr;
}

const char* refuse_target(PyArrayObject* array) {
  if (const char* const reason = refuse_source(array)) return reason;
  if (!PyArray_ISWRITEABLE(array) || PyArray_CHKFLAGS(array, kWarnsOnWrite)) {
    return "its target is read-only";
  }
  if (PyArray_ISONESEGMENT(array)) return nullptr;
  // Each axis must step over all that the axes of smaller strides reach.
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const int64_t stride = std::abs(PyArray_STRIDE(array, axis));
    int64_t reach = PyArray_ITEMSIZE(array);
    for (int other = 0; other < PyArray_NDIM(array); ++other) {
      const int64_t smaller = std::abs(PyArray_STRIDE(array, other));
      if (other != axis && smaller <= stride) reach += (PyArray_DIM(array, other) - 1) * smaller;
    }
    if (PyArray_DIM(array, axis) > 1 && stride < reach) return "its target may overlap itself";
  }
  return nullptr;
}

PyObject* owner_of(PyArrayObject* array) {
  while (!PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA) && PyArray_BASE(array)) {
    if (!PyArray_Check(PyArray_BASE(array))) return PyArray_BASE(array);
    array = as_array(PyArray_BASE(array));
  }
  return reinterpret_cast<PyObject*>(array);
}

bool owns_memory(PyObject* owner) {
  return is_array(owner) && PyArray_CHKFLAGS(as_array(owner), NPY_ARRAY_OWNDATA);
}

bool has_weak_references(PyArrayObject* array) {
  return reinterpret_cast<PyArrayObject_fields*>(array)->weakreflist != nullptr;
}

bool is_temporary(nb::handle argument) {
  if (Py_REFCNT(argument.ptr()) != 1 || !owns_memory(argument.ptr())) return false;
#if PY_VERSION_HEX >= 0x030E0000  // whose stack may borrow a variable's reference
  if (!PyUnstable_Object_IsUniqueReferencedTemporary(argument.ptr())) return false;
#endif
  return PyArray_ISWRITEABLE(as_array(argument)) && !PyArray_BASE(as_array(argument));
}

bool is_basic_index(nb::handle key) {
  if (!PyTuple_CheckExact(key.ptr())) return is_basic_item(key.ptr());
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key.ptr()); ++i) {
    if (!is_basic_item(PyTuple_GET_ITEM(key.ptr(), i))) return false;
  }
  return true;
}

bool same_type(int a, int b) {
  return a == b || (types[a].descr->kind == types[b].descr->kind && PyTypeNum_ISINTEGER(a) &&
                    itemsize_of(a) == itemsize_of(b));
}

CastFunction cast_between(int from, int to) { return find_cast(numeric(from), numeric(to)); }

bool always_casts(int from, int to) {
  return same_type(from, to) ||
         (cast_between(from, to) && !cast_may_fail(numeric(from), numeric(to)));
}

bool convert_number(nb::handle number, int type, Item& item) {
  const int own = scalar_type(number);
  const bool safe = own >= 0 && (own == type || PyArray_CanCastSafely(own, type));
  if (!safe && !converts_quietly(number.ptr(), type)) return false;
  if (PyArray_Pack(types[type].descr, item.data(), number.ptr()) == 0) return true;
  PyErr_Clear();
  return false;
}

}  // namespace tensormap::fused::python

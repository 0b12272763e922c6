#include "bindings/kernels/argument.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

#include "bindings/kernels/output_memory.h"
#include "kernels/div_grad.h"

namespace tensormap::bindings {
namespace {

using kernels::DType;

// By DType.
constexpr const char* kDTypeNames[] = {"float16", "bfloat16", "float32", "float64"};
constexpr int kNumPyTypes[] = {NPY_HALF, NPY_INT16, NPY_FLOAT, NPY_DOUBLE};

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(void* object) {
  if (!object) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object numpy_dtype(DType dtype) {
  return checked(PyArray_DescrFromType(kNumPyTypes[static_cast<int>(dtype)]));
}

// Whether `object` is an instance of a class in a module that is already imported.
bool is_instance(nb::handle object, const char* module_name, const char* class_name) {
  const nb::object module = nb::steal(PyImport_GetModule(nb::str(module_name).ptr()));
  if (!module && PyErr_Occurred()) throw nb::python_error();
  return module && nb::hasattr(module, class_name) &&
         nb::isinstance(object, module.attr(class_name));
}

nb::object tensor_support(const char* function) {
  return nb::module_::import_("tensormap._kernels.tensors").attr(function);
}

[[noreturn]] void refuse_dtype(const char* name, const char* dtype) {
  nb::raise_type_error(
      "div_grad: %s has dtype %s, but must be float16, bfloat16, float32 or float64", name, dtype);
}

DType dtype_named(const std::string& dtype, const char* name) {
  const auto known = std::ranges::find(kDTypeNames, dtype);
  if (known == std::end(kDTypeNames)) refuse_dtype(name, dtype.c_str());
  return static_cast<DType>(known - kDTypeNames);
}

int checked_ndim(size_t ndim, const char* name) {
  if (ndim <= kernels::kMaxAxes) return static_cast<int>(ndim);
  nb::raise_type_error("div_grad: %s has %zu axes; the most is %d", name, ndim, kernels::kMaxAxes);
}

DType dtype_of(PyArray_Descr* descr, const char* name) {
  if (PyArray_ISNBO(descr->byteorder)) {
    if (descr->type_num == NPY_FLOAT) return DType::float32;
    if (descr->type_num == NPY_DOUBLE) return DType::float64;
    if (descr->type_num == NPY_HALF) return DType::float16;
    if (std::strcmp(descr->typeobj->tp_name, "ml_dtypes.bfloat16") == 0 ||
        std::strcmp(descr->typeobj->tp_name, "bfloat16") == 0) {
      return DType::bfloat16;
    }
  }
  refuse_dtype(name, nb::str(nb::handle(reinterpret_cast<PyObject*>(descr))).c_str());
}

DType dtype_of(nb::dlpack::dtype dtype, const char* name) {
  // By DLPack's code.
  constexpr const char* kKinds[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  std::string text = dtype.code < std::size(kKinds) ? kKinds[dtype.code] : "float";
  text += std::to_string(dtype.bits);
  if (dtype.lanes != 1) text.append("x").append(std::to_string(dtype.lanes));
  return dtype_named(text, name);
}

nb::object dlpack_capsule(nb::handle exporter) {
  try {
    return exporter.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return exporter.attr("__dlpack__")();  // from before the protocol had versions
}

// Dense strides in the memory order of `like`, or in C order if `like` repeats elements.
void dense_strides(const kernels::Operand& like, int item, npy_intp* strides) {
  int order[kernels::kMaxAxes];  // innermost first
  int count = 0;
  bool repeats = false;
  for (int axis = like.ndim - 1; axis >= 0; --axis) {
    if (like.shape[axis] > 1) order[count++] = axis;
    repeats |= like.shape[axis] > 1 && like.strides[axis] == 0;
  }
  const auto inside = [&](int a, int b) {
    return std::abs(like.strides[a]) < std::abs(like.strides[b]);
  };
  if (!repeats && !std::is_sorted(order, order + count, inside)) {
    std::stable_sort(order, order + count, inside);
  }
  // Axes of one element keep their places.
  uint64_t stride = item;  // unsigned: NumPy refuses a size that overflows
  for (int place = like.ndim - 1, next = 0; place >= 0; --place) {
    const int axis = like.shape[place] > 1 ? order[next++] : place;
    strides[axis] = static_cast<npy_intp>(stride);
    stride *= std::max<int64_t>(like.shape[axis], 1);
  }
}

}  // namespace

const char* name_of(DType dtype) { return kDTypeNames[static_cast<int>(dtype)]; }

void Argument::read_input(nb::handle object, const char* name) {
  PyObject* const raw = object.ptr();
  if (PyArray_Check(raw)) return read_array(nb::borrow(object), name);
  if (PyArray_IsScalar(raw, Generic)) {
    return read_array(checked(PyArray_FromScalar(raw, nullptr)), name);
  }
  if (PyFloat_Check(raw) || PyLong_Check(raw)) {
    number_ = PyFloat_AsDouble(raw);
    if (number_ != -1 || !PyErr_Occurred()) return;
    PyErr_Format(PyExc_OverflowError, "div_grad: %s is too large for a float", name);
    throw nb::python_error();
  }
  if (is_instance(object, "torch", "Tensor")) return read_tensor(object, name, false);
  if (nb::hasattr(object, "__dlpack__")) return read_dlpack(object, name);
  nb::raise_type_error(
      "div_grad: %s must be a NumPy array, a torch tensor or a real number, not %s; any other CPU "
      "array needs __dlpack__",
      name, Py_TYPE(raw)->tp_name);
}

void Argument::read_output(nb::handle object, const char* name) {
  if (PyArray_Check(object.ptr())) {
    read_array(nb::borrow(object), name);
    if (PyArray_ISWRITEABLE(as_array(object))) return;
    throw nb::value_error(("div_grad: output " + std::string(name) + " is read-only").c_str());
  }
  if (is_instance(object, "torch", "Tensor")) return read_tensor(object, name, true);
  nb::raise_type_error("div_grad: output %s must be a NumPy array or a torch tensor, not %s", name,
                       Py_TYPE(object.ptr())->tp_name);
}

void Argument::announce_write() const {
  if (kind_ == Kind::tensor) tensor_support("announce_write")(object_);
}

void Argument::read_array(nb::object array, const char* name) {
  if (!PyArray_CheckExact(array.ptr()) && is_instance(array, "numpy.ma", "MaskedArray")) {
    nb::raise_type_error("div_grad: %s is a masked array, whose mask would be ignored", name);
  }
  PyArray_Descr* const descr = PyArray_DESCR(as_array(array));
  dtype_ = dtype_of(descr, name);
  kind_ = Kind::array;
  numpy_dtype_ = nb::borrow(reinterpret_cast<PyObject*>(descr));
  object_ = std::move(array);
  view_array(as_array(object_));
}

void Argument::read_tensor(nb::handle tensor, const char* name, bool output) {
  dtype_ =
      dtype_named(nb::str(tensor_support("checked_dtype")(tensor, name, output)).c_str(), name);
  kind_ = Kind::tensor;
  numpy_dtype_ = numpy_dtype(dtype_);
  object_ = nb::borrow(tensor);
  view_tensor(tensor, dtype_, name);
}

// Not through Tensor.numpy(), which would leave the caller's storage unable to resize.
void Argument::view_tensor(nb::handle tensor, DType dtype, const char* name) {
  const nb::object shape = tensor.attr("shape"), strides = tensor.attr("stride")();
  const int ndim = checked_ndim(nb::len(shape), name);
  int64_t* const axes = set_axes(ndim);
  for (int axis = 0; axis < ndim; ++axis) {
    axes[axis] = nb::cast<int64_t>(shape[axis]);
    axes[ndim + axis] = nb::cast<int64_t>(strides[axis]) * kernels::item_size(dtype);
  }
  operand_.data = reinterpret_cast<char*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()));
  if (operand_.data || operand_.size() == 0) return;
  throw nb::value_error(
      ("div_grad: " + std::string(name) + " is a tensor with no memory behind it").c_str());
}

void Argument::read_dlpack(nb::handle exporter, const char* name) {
  if (const nb::object device = exporter.attr("__dlpack_device__")()[0];
      nb::cast<int>(nb::int_(device)) != nb::device::cpu::value) {
    throw nb::value_error(("div_grad: " + std::string(name) + " is on DLPack device " +
                           nb::repr(device).c_str() + ", but must be on the CPU")
                              .c_str());
  }
  const nb::object capsule = dlpack_capsule(exporter);
  if (!PyCapsule_CheckExact(capsule.ptr()) || !nb::try_cast(capsule, imported_, false)) {
    nb::raise_type_error("div_grad: the __dlpack__ of %s returned no DLPack tensor", name);
  }
  dtype_ = dtype_of(imported_.dtype(), name);
  kind_ = Kind::array;
  if (dtype_ != DType::bfloat16) numpy_dtype_ = numpy_dtype(dtype_);
  object_ = nb::borrow(exporter);
  operand_.data = static_cast<char*>(const_cast<void*>(imported_.data()));
  const int ndim = checked_ndim(imported_.ndim(), name);
  int64_t* const axes = set_axes(ndim);
  for (int axis = 0; axis < ndim; ++axis) {
    axes[axis] = static_cast<int64_t>(imported_.shape(axis));
    axes[ndim + axis] = imported_.stride(axis) * kernels::item_size(dtype_);
  }
}

void Argument::become_like(const Argument& other) {
  numpy_dtype_ = other.is_number() ? numpy_dtype(DType::float64) : other.numpy_dtype_;
  kind_ = other.is_number() ? Kind::array : other.kind_;
  dtype_ = other.dtype_;
  set_axes(0);
  operand_.data = reinterpret_cast<char*>(&number_);
  kernels::store_number(number_, dtype_, operand_.data);
}

void Argument::allocate_like(const Argument& input, std::span<const char* const> read_meanwhile) {
  const kernels::Operand& like = input.operand_;
  npy_intp shape[kernels::kMaxAxes], strides[kernels::kMaxAxes];
  std::ranges::copy(like.extents(), shape);
  const int item = kernels::item_size(input.dtype_);
  const bool c_order = like.is_dense(item);
  if (!c_order) dense_strides(like, item, strides);
  nb::object dtype = input.numpy_dtype_;
  if (!dtype) {
    const nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
    dtype = nb::module_::import_("numpy").attr("dtype")(bfloat16);
  }
  // NumPy allocates for tensors too, so that they get this memory.
  const OutputMemory memory(static_cast<size_t>(like.size()) * item, read_meanwhile);
  auto* const descr = reinterpret_cast<PyArray_Descr*>(dtype.release().ptr());
  object_ = checked(PyArray_NewFromDescr(&PyArray_Type, descr, like.ndim, shape,
                                         c_order ? nullptr : strides, nullptr, 0, nullptr));
  view_array(as_array(object_));
  kind_ = input.kind_;
  dtype_ = input.dtype_;
  if (kind_ == Kind::tensor) object_ = tensor_support("wrap")(object_);
}

void Argument::view_array(PyArrayObject* array) {
  const int ndim = PyArray_NDIM(array);
  int64_t* const axes = set_axes(ndim);
  for (int axis = 0; axis < ndim; ++axis) {
    axes[axis] = PyArray_DIM(array, axis);
    axes[ndim + axis] = PyArray_STRIDE(array, axis);
  }
  operand_.data = PyArray_BYTES(array);
}

// Room for the shape, then the strides.
int64_t* Argument::set_axes(int ndim) {
  if (ndim > kInlineAxes) many_axes_ = std::make_unique<int64_t[]>(2 * ndim);
  int64_t* const axes = ndim > kInlineAxes ? many_axes_.get() : inline_axes_;
  operand_.ndim = ndim;
  operand_.shape = axes;
  operand_.strides = axes + ndim;
  return axes;
}

}  // namespace tensormap::bindings

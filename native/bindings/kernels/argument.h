// One array argument of a kernel: a NumPy array or scalar, a CPU torch tensor, a Python number, or
// as an input any other CPU array with DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>

#include "bindings/python.h"
#include "kernels/operand.h"

namespace tensormap::bindings {

// Keeps the memory alive, and its own copy of shape and strides, which Python code may change.
class Argument {
 public:
  Argument() = default;
  Argument(const Argument&) = delete;

  // These raise TypeError or ValueError, naming the argument.
  void read_input(nb::handle object, const char* name);
  void read_output(nb::handle object, const char* name);
  // Only operand(), of a tensor that is known to be strided, on the CPU and of `dtype`.
  void view_tensor(nb::handle tensor, kernels::DType dtype, const char* name);
  // For an output, once the call can no longer be refused.
  void announce_write() const;

  // A Python number has no dtype or kind of its own until it takes those of `other`, or, if that is
  // a number too, becomes a float64 array.
  bool is_number() const { return kind_ == Kind::number; }
  void become_like(const Argument& other);

  // A new array of the kind, dtype, shape and memory order of `input`. For DLPack the kind is
  // NumPy's.
  void allocate_like(const Argument& input, std::span<const char* const> read_meanwhile);

  kernels::DType dtype() const { return dtype_; }
  const kernels::Operand& operand() const { return operand_; }
  nb::handle object() const { return object_; }

 private:
  enum class Kind { number, array, tensor };
  static constexpr int kInlineAxes = 6;

  void read_array(nb::object array, const char* name);
  void read_tensor(nb::handle tensor, const char* name, bool output);
  void read_dlpack(nb::handle exporter, const char* name);
  void view_array(PyArrayObject* array);
  int64_t* set_axes(int ndim);

  nb::object object_;
  nb::ndarray<nb::ro> imported_;
  // For a bfloat16 tensor, an integer of that size. Null for bfloat16 from DLPack.
  nb::object numpy_dtype_;
  Kind kind_ = Kind::number;
  kernels::DType dtype_ = kernels::DType::float64;
  kernels::Operand operand_{};
  double number_ = 0;
  int64_t inline_axes_[2 * kInlineAxes];
  std::unique_ptr<int64_t[]> many_axes_;
};

const char* name_of(kernels::DType dtype);

}  // namespace tensormap::bindings

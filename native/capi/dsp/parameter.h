// Reads the DSP library's Parameter.
#pragma once

#include "kernels/div_grad.h"
#include "tensormap/div_grad.h"

namespace tensormap::capi {

// The shapes and dense strides of dy, x1 and x2.
class Shapes {
 public:
  // Throws if the fields disagree with each other. Whether the shapes broadcast is not its concern.
  Shapes(const Parameter& params, kernels::DType dtype);

  // The array of that role at `data`. It borrows from this object.
  kernels::Operand operand(int role, void* data) const;

 private:
  void read(int role, const int* shape, const char* name, long long size, const char* size_name);
  void check_large_and_small(const Parameter& params) const;

  int ndim_, item_;
  int64_t extents_[kernels::kDx1][kernels::kMaxAxes], strides_[kernels::kDx1][kernels::kMaxAxes];
};

}  // namespace tensormap::capi

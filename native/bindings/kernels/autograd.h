// DivGrad inside torch's backward pass, where a small call must cost no more than torch's own.
#pragma once

#include <cstdint>

#include "bindings/python.h"

namespace tensormap::bindings {

// `tensors` is (dy, x1, x2, dx1, dx2): strided CPU tensors of `dtype`, a position in
// kernels::DType. An output is None if it is not needed, and else new from `empty_like`. It runs on
// at most `threads` threads: those of the OpenMP runtime whose GOMP_parallel is at `openmp`, or
// ours for 0.
void div_grad_for_autograd(nb::tuple tensors, int dtype, uintptr_t openmp, int threads);

}  // namespace tensormap::bindings

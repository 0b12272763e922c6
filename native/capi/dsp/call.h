// One call of a DSP kernel.
#pragma once

#include <array>

#include "kernels/div_grad.h"
#include "tensormap/div_grad.h"

namespace tensormap::capi {

inline constexpr const char* kArrayNames[kernels::kRoles] = {"dy", "x1_data", "x2_data", "dx1",
                                                             "dx2"};

struct KernelCall {
  kernels::DType dtype;
  std::array<void*, kernels::kRoles> arrays;  // by role
  const Parameter* params;
  int wrong_types = 0;  // what tm_dsp_note_types was told
};

// On a chip each core would work on the arrays that it was given, so a difference is a fault.
void check_same_arrays(const KernelCall& first, const KernelCall& other, size_t rank);

// Checks the call and runs the kernel. Throws std::invalid_argument, with the outputs untouched.
void run_kernel(const KernelCall& call, kernels::Team& team);

// The shared-memory kernel on the cores of a chip (chip.h), all of which call this.
void run_on_chip(const KernelCall& call, uint32_t mask);

}  // namespace tensormap::capi

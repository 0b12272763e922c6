#include "tensormap/div_grad.h"

#include <array>
#include <stdexcept>
#include <string>

#include "capi/div_grad_cores.h"
#include "capi/div_grad_parameter.h"
#include "capi/error.h"
#include "kernels/collective.h"
#include "kernels/thread_pool.h"

namespace tensormap::capi {
namespace {

using namespace kernels;

struct Call {
  DType dtype;
  std::array<void*, kRoles> arrays;
  const Parameter* params;
};

void run(const Call& call, Team& team) {
  const Shapes shapes(required(call.params, "params"), call.dtype);
  constexpr const char* kNames[kRoles] = {"dy", "x1_data", "x2_data", "dx1", "dx2"};
  DivGrad kernel{call.dtype, {}};
  for (int role = 0; role < kRoles; ++role) {
    kernel.operands[role] = shapes.operand(role, call.arrays[role]);
    if (!call.arrays[role] && kernel.operands[role].size() > 0) refuse_null(kNames[role]);
  }
  check_inputs(kernel);
  check_outputs(kernel);
  div_grad(kernel, team);
}

// On a chip each core would work on the arrays that it was given, so a difference is a fault.
void lead(std::span<const void* const> calls, Team& team) {
  const Call& first = *static_cast<const Call*>(calls[0]);
  for (size_t rank = 1; rank < calls.size(); ++rank) {
    const Call& other = *static_cast<const Call*>(calls[rank]);
    if (other.dtype == first.dtype && other.arrays == first.arrays) continue;
    throw std::invalid_argument("logical cores 0 and " + std::to_string(rank) +
                                " passed different arrays or types");
  }
  run(first, team);
}

void run_shared(const Call& call, int core_mask, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    const uint32_t mask = checked_mask(core_mask);
    Launch* const launch = Launch::current();
    if (!launch) {
      PoolTeam team(cores_in(mask));
      return run(call, team);
    }
    if (const uint32_t missing = mask & ~launch->mask()) {
      throw std::invalid_argument("core_mask names core " + std::to_string(cores_in(missing)[0]) +
                                  ", which tm_launch did not start");
    }
    if (rank_in(mask, Launch::current_core()) >= 0) run_collectively(*launch, mask, &call, lead);
  };
  set_last_error("");
  reported(body, name);
}

void run_private(const Call& call, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    PoolTeam alone({0});
    run(call, alone);
  };
  set_last_error("");
  reported(body, name);
}

}  // namespace
}  // namespace tensormap::capi

using tensormap::capi::run_private;
using tensormap::capi::run_shared;
using tensormap::kernels::DType;

void fp_div_grad_s(float* dy, float* dx1, float* dx2, float* x1_data, float* x2_data,
                   Parameter* params, int core_mask) {
  run_shared({DType::float32, {dy, x1_data, x2_data, dx1, dx2}, params}, core_mask);
}

void fp_div_grad_p(float* dy, float* dx1, float* dx2, float* x1_data, float* x2_data,
                   Parameter* params) {
  run_private({DType::float32, {dy, x1_data, x2_data, dx1, dx2}, params});
}

void hp_div_grad_s(void* dy, void* dx1, void* dx2, void* x1_data, void* x2_data, Parameter* params,
                   int core_mask) {
  run_shared({DType::float16, {dy, x1_data, x2_data, dx1, dx2}, params}, core_mask);
}

void hp_div_grad_p(void* dy, void* dx1, void* dx2, void* x1_data, void* x2_data,
                   Parameter* params) {
  run_private({DType::float16, {dy, x1_data, x2_data, dx1, dx2}, params});
}

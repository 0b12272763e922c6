#include "tensormap/div_grad.h"

#include <stdexcept>
#include <string>
#include <utility>

#include "capi/dsp/call.h"
#include "capi/dsp/cores.h"
#include "capi/error.h"
#include "kernels/collective.h"
#include "kernels/thread_pool.h"

namespace tensormap::capi {
namespace {

using namespace kernels;

thread_local int noted_types = 0;

void lead(std::span<const void* const> calls, Team& team) {
  const KernelCall& first = *static_cast<const KernelCall*>(calls[0]);
  for (size_t rank = 1; rank < calls.size(); ++rank) {
    check_same_arrays(first, *static_cast<const KernelCall*>(calls[rank]), rank);
  }
  run_kernel(first, team);
}

void run_shared(KernelCall call, int core_mask, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    const uint32_t mask = checked_mask(core_mask);
    Launch* const launch = Launch::current();
    if (!launch && !Chip::current()) {
      PoolTeam team(cores_in(mask));
      return run_kernel(call, team);
    }
    if (const uint32_t missing = mask & ~(launch ? launch->mask() : Chip::current()->mask())) {
      throw std::invalid_argument("core_mask names core " + std::to_string(cores_in(missing)[0]) +
                                  ", which " + (launch ? "tm_launch" : "TENSORMAP_CORE_MASK") +
                                  " did not start");
    }
    if (rank_in(mask, get_core_id()) < 0) return;
    launch ? run_collectively(*launch, mask, &call, lead) : run_on_chip(call, mask);
  };
  call.wrong_types = std::exchange(noted_types, 0);
  set_last_error("");
  reported(body, name);
}

void run_private(KernelCall call, const char* name = __builtin_FUNCTION()) {
  const auto body = [&] {
    PoolTeam alone({0});
    run_kernel(call, alone);
  };
  call.wrong_types = std::exchange(noted_types, 0);
  set_last_error("");
  reported(body, name);
}

}  // namespace
}  // namespace tensormap::capi

using tensormap::capi::run_private;
using tensormap::capi::run_shared;
using tensormap::kernels::DType;

// Declared in tensormap/dsp.h, which only chip code may include.
extern "C" TM_API void tm_dsp_note_types(int wrong) { tensormap::capi::noted_types = wrong; }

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

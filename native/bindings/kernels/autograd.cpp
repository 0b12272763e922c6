#include "bindings/kernels/autograd.h"

#include <algorithm>
#include <vector>

#include "bindings/kernels/argument.h"
#include "bindings/kernels/div_grad.h"
#include "kernels/div_grad.h"
#include "kernels/openmp_team.h"
#include "kernels/thread_pool.h"
#include "platform/pages.h"

namespace tensormap::bindings {

using namespace kernels;

void div_grad_for_autograd(nb::tuple tensors, int dtype, uintptr_t openmp, int threads) {
  DivGrad call{static_cast<DType>(dtype), {}};
  call.fresh_outputs = true;
  Argument arguments[kRoles];
  for (int role = 0; role < kRoles; ++role) {
    const nb::handle tensor = tensors[role];
    if (role >= kDx1 && !(call.needs[role - kDx1] = !tensor.is_none())) continue;
    arguments[role].view_tensor(tensor, call.dtype, kRoleNames[role]);
    call.operands[role] = arguments[role].operand();
  }
  check_inputs(call);

  // Small pages would take longer to fault in than the kernel takes to fill them.
  constexpr size_t kBytesForHugePages = 4 << 20;  // as in NumPy
  for (int role : {kDx1, kDx2}) {
    const size_t bytes = call.operands[role].size() * item_size(call.dtype);
    if (bytes >= kBytesForHugePages) platform::advise_huge_pages(call.operands[role].data, bytes);
  }

  if (openmp) {
    OpenMpTeam team(reinterpret_cast<OpenMpTeam::Parallel>(openmp), threads);
    return run_releasing_gil(call, team);
  }
  PoolTeam team(std::vector<int>(std::clamp(threads, 1, kMostCpus), -1));
  run_releasing_gil(call, team);
}

}  // namespace tensormap::bindings

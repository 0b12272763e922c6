// A call that several cores of a launch make together.
#pragma once

#include <functional>
#include <span>

#include "kernels/launch.h"
#include "kernels/team.h"

namespace tensormap::kernels {

// Given what each core brought, by rank, and the cores as a team.
using Lead = std::function<void(std::span<const void* const> arguments, Team& team)>;

// Every core of `mask` calls this, and all return together. The lowest runs its `lead`, and the
// others do the work that it hands to the team. If `lead` throws, every core throws its message. If
// a core can never come, the others throw.
void run_collectively(Launch& launch, uint32_t mask, const void* argument, const Lead& lead);

}  // namespace tensormap::kernels

// What the DSP kernels share with the functions on cores.
#pragma once

#include <cstdint>

#include "capi/dsp/chip.h"
#include "capi/guard.h"
#include "kernels/launch.h"

namespace tensormap::capi {

// The mask's 32 bits. Throws std::invalid_argument if none is set.
uint32_t checked_mask(int core_mask);

// Like `guarded`, for a function with no status to return: the launch or chip hears of a failure.
template <class Body>
void reported(Body&& body, const char* operation = __builtin_FUNCTION()) noexcept {
  if (guarded(body, operation) == TM_OK) return;
  if (kernels::Launch* launch = kernels::Launch::current()) launch->report(tm_last_error());
  if (Chip* chip = Chip::current()) chip->report(tm_last_error());
}

}  // namespace tensormap::capi

#include "capi/dsp/cores.h"

#include <bit>
#include <stdexcept>
#include <string>

#include "capi/error.h"
#include "tensormap/div_grad.h"

using namespace tensormap;
using capi::Chip;
using kernels::Launch;

uint32_t capi::checked_mask(int core_mask) {
  if (core_mask == 0) throw std::invalid_argument("core_mask is 0, so it names no core");
  return static_cast<uint32_t>(core_mask);
}

int get_core_id(void) { return Launch::current() ? Launch::current_core() : Chip::current_core(); }

int GetLogicCoreId(int core_mask, int core_id) { return kernels::rank_in(core_mask, core_id); }

int GetCoreNum(int core_mask) { return std::popcount(static_cast<uint32_t>(core_mask)); }

void sys_bar(int barrier_id, int core_num) {
  capi::reported([&] {
    Launch* const launch = Launch::current();
    Chip* const chip = launch ? nullptr : Chip::current();
    const Launch::Barrier barrier{barrier_id, core_num};
    if (launch ? launch->meet(barrier) : !chip || chip->meet(barrier)) return;
    std::string cause = "barrier " + std::to_string(barrier_id) + " waits for " +
                        std::to_string(core_num) + " cores, but not that many can reach it";
    if (chip) cause += "; TENSORMAP_CORE_MASK started " + std::to_string(GetCoreNum(chip->mask()));
    throw std::logic_error(cause);
  });
}

int tm_launch(int core_mask, void (*body)(void*), void* arg) {
  bool deadlocked = false;
  const tm_status status = guarded([&] {
    if (!body) refuse_null("body");
    if (Launch::current()) throw std::logic_error("a core cannot launch others");
    Launch launch(capi::checked_mask(core_mask));
    launch.run([&] { body(arg); });
    capi::set_last_error(launch.first_error());
    deadlocked = launch.deadlocked();
  });
  return deadlocked ? TM_WRONG_STATE : status;
}

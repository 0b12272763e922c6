#include "capi/dsp/chip.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "capi/guard.h"
#include "kernels/launch.h"

namespace tensormap::capi {
namespace {

Chip* this_chip = nullptr;
int this_core = 0;

uint32_t mask_from_environment() {
  const char* const given = std::getenv("TENSORMAP_CORE_MASK");
  if (!given) return 1;
  std::string_view digits = given;
  const int base = digits.starts_with("0x") ? 16 : digits.starts_with("0b") ? 2 : 10;
  digits.remove_prefix(base == 10 ? 0 : 2);
  uint32_t mask = 0;
  const char* const end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, mask, base).ptr == end && mask != 0) return mask;
  throw std::invalid_argument("TENSORMAP_CORE_MASK is '" + std::string(given) +
                              "', but must be from 1 to 0xffffffff, such as 15, 0xf or 0b1111");
}

}  // namespace

Chip* Chip::current() { return this_chip; }
int Chip::current_core() { return this_core; }

int Chip::run(uint32_t mask, const std::function<int()>& body) {
  // A chip's memory does not start as zeros, so a forgotten memset must not pass here.
  for (const AddressRange* range : {&kPrivateMemory, &kSharedMemory}) {
    void* memory = platform::map_at(range->begin, range->size, range == &kSharedMemory);
    std::memset(memory, kGarbage, range->size);
  }
  Chip& chip = *new (platform::map_shared(sizeof(Chip))) Chip(mask);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // so that barriers order the cores' lines
  const std::vector<int> cores = kernels::cores_in(mask);
  int status = 0;
  const auto serve = [&](int rank) {
    this_chip = &chip;
    this_core = cores[rank];
    return body();
  };
  platform::run_in_children(cores.size(), serve, [&](const platform::ChildEnd& end) {
    if (end.signal) {
      std::fprintf(stderr, "tensormap: core %d was killed: %s\n", cores[end.index], end.signal);
      status = 1;
    } else {
      chip.finish(cores[end.index]);
      if (status == 0) status = end.status;
    }
  });
  return *chip.last_error_ ? 1 : status;
}

void Chip::finish(int core) {
  const std::lock_guard guard(monitor_);
  barriers_.finish(core);
  monitor_.notify_all();
}

bool Chip::meet(Barrier barrier) {
  const std::lock_guard guard(monitor_);
  barriers_.arrive(this_core, barrier);
  if (!barriers_.waiting(this_core)) monitor_.notify_all();
  while (barriers_.waiting(this_core)) monitor_.wait();
  return !barriers_.stranded(this_core);
}

void Chip::report(const char* error) {
  const std::lock_guard guard(monitor_);
  if (std::strcmp(error, last_error_) == 0) return;
  std::snprintf(last_error_, sizeof last_error_, "%s", error);
  std::fprintf(stderr, "tensormap: core %d: %s\n", this_core, error);
}

}  // namespace tensormap::capi

// Declared in tensormap/dsp.h, which only chip code may include.
extern "C" TM_API int tm_dsp_run(int (*body)(int, char**), int argc, char** argv,
                                 int returns_status) {
  using namespace tensormap;
  int status = 1;
  const tm_status started = guarded(
      [&] {
        if (!body) refuse_null("body");
        status = capi::Chip::run(capi::mask_from_environment(), [&] {
          const int result = body(argc, argv);
          return returns_status ? result : 0;
        });
      },
      "tensormap");
  if (started != TM_OK) std::fprintf(stderr, "%s\n", tm_last_error());
  return status;
}

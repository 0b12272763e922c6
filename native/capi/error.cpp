#include "capi/error.h"

#include "tensormap/status.h"

namespace {
thread_local char last_error[512];
}

void tensormap::capi::set_last_error(std::string_view message) noexcept {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
}

const char* tm_last_error(void) { return last_error; }

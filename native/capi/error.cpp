#include "capi/error.h"

#include <initializer_list>

#include "tensormap/status.h"

namespace {
thread_local char last_error[512];
}

void tensormap::capi::set_last_error(std::string_view message) noexcept {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
}

void tensormap::capi::set_last_error(std::string_view operation, std::string_view cause) noexcept {
  char* const text = last_error;
  size_t size = 0;
  for (const std::string_view part : {operation, std::string_view(": "), cause}) {
    size += part.copy(text + size, sizeof last_error - 1 - size);
  }
  text[size] = '\0';
}

const char* tm_last_error(void) { return last_error; }

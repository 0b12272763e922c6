// Keeps exceptions from crossing the C API.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "tensormap/status.h"

namespace tensormap {

// An error that names its own status.
struct StatusError : std::runtime_error {
  StatusError(tm_status code, const std::string& cause) : std::runtime_error(cause), status(code) {}
  tm_status status;
};

// Inside a catch block: sets tm_last_error() to "operation: cause" and gives the status.
//   std::invalid_argument  TM_INVALID_ARGUMENT      std::logic_error  TM_WRONG_STATE
//   std::overflow_error    TM_OVERFLOW
//   anything else, such as std::bad_alloc and std::system_error       TM_NO_MEMORY
tm_status status_of_exception(const char* operation) noexcept;

// Runs `body`, under the name of the calling function.
template <class Body>
tm_status guarded(Body&& body, const char* operation = __builtin_FUNCTION()) noexcept {
  try {
    std::forward<Body>(body)();
    return TM_OK;
  } catch (...) {
    return status_of_exception(operation);
  }
}

[[noreturn]] void refuse_null(const char* name);

// What `pointer`, the argument called `name`, points to. Throws std::invalid_argument for null.
template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) refuse_null(name);
  return *pointer;
}

[[noreturn]] void refuse_range(const char* name, int64_t value, int64_t low, int64_t high);

inline void check_range(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) refuse_range(name, value, low, high);
}

}  // namespace tensormap

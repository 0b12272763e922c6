// Converting arguments, with errors that name the operation and the value.
#pragma once

#include <stdexcept>
#include <string>

#include "bindings/python.h"
#include "layout/overlap.h"

namespace tensormap::bindings {

// Becomes a TypeError inside named().
struct WrongType : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Inside a catch block: throws the error again with "operation: " before its message.
[[noreturn]] void rethrow_named(const char* operation);

template <class Body>
auto named(const char* operation, Body&& body) {
  try {
    return body();
  } catch (...) {
    rethrow_named(operation);
  }
}

[[noreturn]] void refuse_non_view(nb::handle object);

// Any integer from 0 to 2^64 - 1.
uint64_t to_unsigned(nb::handle value, const char* name);

Method to_method(nb::handle name);

}  // namespace tensormap::bindings

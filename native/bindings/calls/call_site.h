// The line of the user's program that a call into the runtime came from.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

struct CallSite {
  // The innermost Python frame outside the runtime's own modules. It holds no frame, which would
  // keep the caller's arrays alive.
  static CallSite here();

  // (file, line)
  nb::tuple location() const;

  nb::object code;  // not valid if no Python code is running
  int instruction = 0;
  int depth = 0;  // frames passed over
};

void bind_call_site(nb::module_ module);

}  // namespace tensormap::bindings

// A call whose Python arguments are already converted and checked, so that it runs without the GIL.
#pragma once

#include "bindings/python.h"

namespace tensormap::bindings {

// Made and destroyed with the GIL. It keeps alive whatever memory it uses.
class NativeCall {
 public:
  virtual ~NativeCall() = default;

  // Without the GIL, on any thread. The only place that touches the arrays' contents. A replay
  // calls it again. It throws only when a resource runs out.
  virtual void run() = 0;

  // With the GIL: what the Python call returns.
  virtual nb::object result() const = 0;
};

}  // namespace tensormap::bindings

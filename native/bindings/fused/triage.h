// The first look at an operation's operands, which must be quick: most are small.
#pragma once

#include "bindings/fused/operation.h"

namespace tensormap::fused::python {

enum class Route {
  now,      // as written, without disturbing what is pending
  fuse,     // every operand is a number, a numeric array or a node
  settled,  // as written, after what is pending
};

// For an operator or a ufunc. One that `writes` an operand must keep its turn.
Route triage(Operation& operation, Arguments operands, bool writes = false);

}  // namespace tensormap::fused::python

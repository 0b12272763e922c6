// A faster way to run programs that only add, subtract, multiply and divide one type of float.
//
// A call to one of NumPy's loops loads two values and stores one. Here an accumulator of eight
// vector registers passes through all the operations, so each loads one value and stores none. The
// operations and their order are the same, each is rounded as IEEE 754 says, and so the bits are.
#pragma once

#include "kernels/fused/statement.h"

namespace tensormap::fused {

// Fills the instructions of the statement's program, if it is of that kind.
void compile_arithmetic(const Statement& statement);

// Stores the elements from `begin` on, and returns the first that it did not. It stops short at a
// watched floating-point exception, since it cannot tell which operation raised it.
int64_t run_arithmetic(const Statement& statement, int64_t begin, int64_t end);

}  // namespace tensormap::fused

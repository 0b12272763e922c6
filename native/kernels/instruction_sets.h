// Which compilation of the inner loops runs.
#pragma once

#include <span>

#include "kernels/loops.h"

namespace tensormap::kernels {

struct InstructionSet {
  const char* name;
  const Loops* loops;
};

// Those that this CPU can run, the fastest last.
std::span<const InstructionSet> instruction_sets();

// The one that TENSORMAP_ISA names, or else the fastest; chosen once. Throws std::invalid_argument
// if the variable names one that this CPU cannot run.
const InstructionSet& instruction_set();

}  // namespace tensormap::kernels

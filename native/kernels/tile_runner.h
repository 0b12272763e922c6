// One call's tiles, shared out between threads.
#pragma once

#include "kernels/div_grad.h"
#include "kernels/loops.h"

namespace tensormap::kernels {

// `call` is checked, dy is not empty, and an output either is an input or overlaps none.
void run_tiles(const DivGrad& call, const TypedLoops& loops, Team& team);

}  // namespace tensormap::kernels

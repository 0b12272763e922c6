// The backward pass of y = x1 / x2: dx1 = dy / x2 and dx2 = -dy x1 / x2², formed on the broadcast
// shape, then each summed over the axes along which its input was broadcast.
//
// A call goes through check.cpp (what is refused), aliasing.cpp (outputs that overlap inputs),
// loop_nest.cpp (axes and tiles), tile_runner.cpp (tiles on threads) and simd/ (the arithmetic).
#pragma once

#include <array>

#include "kernels/instruction_sets.h"
#include "kernels/operand.h"
#include "kernels/team.h"

namespace tensormap::kernels {

// Positions in DivGrad::operands. Gradient g, 0 or 1, is kDx1 + g and has the shape of kX1 + g.
enum Role { kDy, kX1, kX2, kDx1, kDx2, kRoles };
inline constexpr const char* kRoleNames[kRoles] = {"dy", "x1", "x2", "dx1", "dx2"};

struct DivGrad {
  DType dtype;
  std::array<Operand, kRoles> operands;
  bool accumulate = false;     // add to the outputs
  bool fresh_outputs = false;  // the outputs are known to overlap nothing
  // By gradient. The operand of one that is not needed is ignored.
  std::array<bool, 2> needs = {true, true};

  // Whether the operand's elements are read or written. dx1 takes only its shape from x1.
  bool touches(int role) const {
    return role >= kDx1 ? needs[role - kDx1] : role != kX1 || needs[1];
  }
};

// Both throw std::invalid_argument, and read no array's contents. The first ignores the outputs.
void check_inputs(const DivGrad& call);
void check_outputs(const DivGrad& call);

// Runs a checked call. If memory runs out it throws, having written nothing.
void div_grad(const DivGrad& call, Team& team, const Loops& loops = *instruction_set().loops);

// Writes `value` to `element`, rounded once.
void store_number(double value, DType dtype, char* element);

}  // namespace tensormap::kernels

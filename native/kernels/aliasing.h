// Operands that share memory.
#pragma once

#include <memory>

#include "kernels/div_grad.h"
#include "kernels/loops.h"

namespace tensormap::kernels {

// Both err towards true, on layouts too tangled for the overlap search's budget.
bool share_memory(const Operand& a, const Operand& b, int item);
bool overlaps_itself(const Operand& operand, int item);

// A call in which an output either is an input or overlaps none. Of an output and an input that
// overlap in any other way, the smaller is replaced by a copy.
class Unaliased {
 public:
  Unaliased(const DivGrad& call, const TypedLoops& loops);

  const DivGrad& call() const { return call_; }
  // Moves the results from the copies to the real outputs.
  void write_back() const;

 private:
  struct Copy {
    std::unique_ptr<char[]> data;
    std::unique_ptr<int64_t[]> strides;
  };

  void replace(int role);

  const DivGrad& original_;
  const TypedLoops& loops_;
  DivGrad call_;
  Copy copies_[kRoles];
};

// Copies between two operands of one shape that share no memory.
void copy_operand(const Operand& to, const Operand& from, const TypedLoops& loops);

}  // namespace tensormap::kernels

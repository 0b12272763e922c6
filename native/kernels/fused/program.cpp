#include "kernels/fused/program.h"

#include <algorithm>

namespace tensormap::fused {

Value Program::add(Step step) {
  if (step.arity) step.uniform = true;
  for (int i = 0; i < step.arity; ++i) {
    step.uniform &= steps[step.inputs[i]].uniform;
    step.selected |= steps[step.inputs[i]].selected;
  }
  steps.push_back(step);
  return static_cast<Value>(steps.size() - 1);
}

// Gives each value a buffer that no value still in use has, its own inputs included.
void Program::finish() {
  const auto end = static_cast<Value>(steps.size());
  std::vector<Value> last_use(end, end);
  int widest = 1;
  for (Value value = 0; value < end; ++value) {
    const Step& step = steps[value];
    for (int i = 0; i < step.arity; ++i) last_use[step.inputs[i]] = value;
    if (!step.uniform) widest = std::max<int>(widest, step.itemsize);
  }
  last_use[result] = end;
  if (mask >= 0) last_use[mask] = end;
  block = kBlockBytes / widest;

  std::vector<Value> busy_until;
  for (Value value = 0; value < end; ++value) {
    if (steps[value].uniform) continue;
    auto free = std::ranges::find_if(busy_until, [&](Value until) { return until < value; });
    if (free == busy_until.end()) free = busy_until.insert(free, 0);
    *free = last_use[value];
    steps[value].buffer = static_cast<int16_t>(free - busy_until.begin());
  }
  buffers = static_cast<int>(busy_until.size());
}

}  // namespace tensormap::fused

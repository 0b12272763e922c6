#include "kernels/instruction_sets.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace tensormap::kernels {

extern const Loops baseline_loops, avx2_loops, avx512_loops, neon_loops;

namespace {

constexpr InstructionSet kCompiled[] = {
    {"baseline", &baseline_loops},
#if defined(__x86_64__)
    {"avx2", &avx2_loops},
    {"avx512", &avx512_loops},
#elif defined(__aarch64__)
    {"neon", &neon_loops},
#endif
};

const InstructionSet* choose() {
  const char* wanted = std::getenv("TENSORMAP_ISA");
  if (!wanted || !*wanted) return &instruction_sets().back();
  std::string names;
  for (const InstructionSet& set : instruction_sets()) {
    if (std::string(wanted) == set.name) return &set;
    names += (names.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::invalid_argument("div_grad: TENSORMAP_ISA is '" + std::string(wanted) +
                              "', but this CPU runs only: " + names);
}

}  // namespace

std::span<const InstructionSet> instruction_sets() {
#if defined(__x86_64__)
  // Every CPU with AVX2 has F16C, which older compilers cannot ask about.
  __builtin_cpu_init();
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return std::span(kCompiled).first(!avx2 ? 1 : avx512 ? 3 : 2);
#else
  return kCompiled;
#endif
}

const InstructionSet& instruction_set() {
  // Not a guarded static: a fork while another thread held the guard would hang the child.
  static constinit std::atomic<const InstructionSet*> chosen{nullptr};
  const InstructionSet* set = chosen.load(std::memory_order_relaxed);
  if (!set) chosen.store(set = choose(), std::memory_order_relaxed);
  return *set;
}

}  // namespace tensormap::kernels

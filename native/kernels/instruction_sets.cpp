#include "kernels/instruction_sets.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

#if defined(__x86_64__)
// By hand: __builtin_cpu_supports needs a compiler's runtime library, and Zig's finds nothing.
size_t count_usable_sets() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
      !has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
      !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) {
    return 1;
  }
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6;
  unsigned saved;  // the registers that the system saves when it switches threads
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (!has(saved, kYmm) || !has(ebx, bit_AVX2)) return 1;
  const unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
  return has(saved, kZmm) && has(ebx, avx512) ? 3 : 2;
}
#endif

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
  static constinit std::atomic<size_t> known{0};  // since in a virtual machine, asking is slow
  size_t count = known.load(std::memory_order_relaxed);
  if (count == 0) known.store(count = count_usable_sets(), std::memory_order_relaxed);
  return std::span(kCompiled).first(count);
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

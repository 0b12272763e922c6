// Results must not depend on how the thread that happens to compute them was left.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tensormap::kernels {

// While it lives, the thread rounds to nearest, keeps subnormals and traps nothing.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  // By hand, because fegetenv and fesetenv would cost as much as the rest of a small call.
  DefaultFloatMode() {
    asm volatile("stmxcsr %0; fnstcw %1" : "=m"(sse_), "=m"(x87_));
    if (unusual()) set(kSse, kX87);
  }
  ~DefaultFloatMode() {
    if (unusual()) set(sse_, x87_);
  }

 private:
  static constexpr uint32_t kSse = 0x1f80, kSseFlags = 0x3f;
  static constexpr uint16_t kX87 = 0x37f;

  bool unusual() const { return (sse_ & ~kSseFlags) != kSse || x87_ != kX87; }
  static void set(uint32_t sse, uint16_t x87) {
    asm volatile("fnclex; ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87) : "memory");
  }

  uint32_t sse_;
  uint16_t x87_;
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace tensormap::kernels

// A thread's rounding mode, flushing of subnormals and traps, without its sticky flags.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tensormap {

// By hand where it can be, since fegetenv and fesetenv would cost a tenth of a small task.
class FloatControl {
 public:
  bool operator==(const FloatControl&) const = default;

  static FloatControl current() {
    FloatControl control;
#if defined(__x86_64__)
    asm volatile("stmxcsr %0; fnstcw %1" : "=m"(control.word_), "=m"(control.x87_));
    control.word_ &= ~kSseFlags;
#elif defined(__aarch64__)
    uint64_t word;
    asm volatile("mrs %0, fpcr" : "=r"(word));
    control.word_ = static_cast<uint32_t>(word);
#else
    control.word_ = static_cast<uint32_t>(std::fegetround());
#endif
    return control;
  }

  // On the calling thread.
  void apply() const {
    if (current() == *this) return;
#if defined(__x86_64__)
    asm volatile("fnclex; ldmxcsr %0; fldcw %1" : : "m"(word_), "m"(x87_) : "memory");
#elif defined(__aarch64__)
    asm volatile("msr fpcr, %0" : : "r"(uint64_t{word_}) : "memory");
#else
    std::fesetround(static_cast<int>(word_));
#endif
  }

 private:
  static constexpr uint32_t kSseFlags = 0x3f;

  uint32_t word_ = 0;
  uint16_t x87_ = 0;
};

}  // namespace tensormap

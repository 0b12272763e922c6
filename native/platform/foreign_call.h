// Calls to a C function whose signature is known only at run time.
//
// Under each convention here the caller cleans up, so a function may be given more arguments than
// it takes, and a few prototypes serve them all. A float lies in the low half of a double's place.
//
//   two_banks      System V on x86-64, and AArch64. Integers and pointers fill one bank of
//   registers
//                  in order, and then the stack, a word each. Floating-point values fill another.
//   packed_stack   Apple's arm64. The same, but on the stack a value takes only its own size.
//   by_position    Windows on x86-64. The n-th argument goes to the n-th register of its bank, and
//                  from the fifth on to the stack, a word each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tensormap::platform {

enum class Convention { two_banks, packed_stack, by_position, unknown };

#if defined(__x86_64__) && defined(_WIN32)
inline constexpr Convention kConvention = Convention::by_position;
#elif defined(__aarch64__) && defined(__APPLE__)
inline constexpr Convention kConvention = Convention::packed_stack;
#elif defined(__x86_64__) || defined(__aarch64__)
inline constexpr Convention kConvention = Convention::two_banks;
#else
inline constexpr Convention kConvention = Convention::unknown;
#endif

class ForeignArguments {
 public:
  // How many of each kind may be added.
  static constexpr size_t kMostIntegers = 16, kMostFloats = 8;

  // The convention must be one of this processor's. Only tests need another than the system's.
  explicit ForeignArguments(Convention convention = kConvention) : convention_(convention) {}

  // An integer of `size` bytes, or a pointer, extended to 64 bits as its sign demands.
  void add_integer(uint64_t value, size_t size);
  void add_float(float value);
  void add_double(double value);

  // Each gives the register that holds such a result. Bits beyond the result's size mean nothing.
  uint64_t call_for_integer(uintptr_t function) const;
  uint64_t call_for_floating(uintptr_t function) const;

 private:
  void add_floating(uint64_t bits);
  template <class Result>
  Result call(uintptr_t function) const;

  // By position, the arguments are all in order. Else the floating-point ones follow the others.
  std::array<uint64_t, kMostIntegers + kMostFloats> words_{};
  size_t bytes_ = 0, floats_ = 0;
  uint32_t floating_positions_ = 0;  // a bit for each
  Convention convention_;
};

}  // namespace tensormap::platform

#include "platform/foreign_call.h"

#include <bit>
#include <cstring>
#include <utility>

namespace tensormap::platform {
namespace {

constexpr size_t kWord = 8, kRegistersOfArm = 8;

template <class Result, class... Arguments>
Result call_with(uintptr_t function, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

template <class Result, size_t... integer, size_t... floating>
Result call_in_two_banks(uintptr_t function, const uint64_t* words, std::index_sequence<integer...>,
                         std::index_sequence<floating...>) {
  return call_with<Result>(function, words[integer]...,
                           std::bit_cast<double>(words[sizeof...(integer) + floating])...);
}

#if defined(__x86_64__)
constexpr size_t kRegistersOfWindows = 4;

// Each argument in a register doubles the prototypes, since it may be in either bank.
template <class Result, class... Leading, size_t... rest>
Result call_by_position(uintptr_t function, const uint64_t* words, uint32_t floating,
                        std::index_sequence<rest...> on_stack, Leading... leading) {
  constexpr size_t next = sizeof...(leading);
  if constexpr (next == kRegistersOfWindows) {
    using Function = Result(__attribute__((ms_abi))*)(Leading..., decltype(rest)...);
    return reinterpret_cast<Function>(function)(leading..., words[next + rest]...);
  } else if (floating >> next & 1) {
    return call_by_position<Result>(function, words, floating, on_stack, leading...,
                                    std::bit_cast<double>(words[next]));
  } else {
    return call_by_position<Result>(function, words, floating, on_stack, leading..., words[next]);
  }
}
#endif

}  // namespace

void ForeignArguments::add_integer(uint64_t value, size_t size) {
  if (convention_ != Convention::packed_stack || bytes_ < kRegistersOfArm * kWord) size = kWord;
  bytes_ += -bytes_ % size;
  std::memcpy(reinterpret_cast<char*>(words_.data()) + bytes_, &value, size);
  bytes_ += size;
}

void ForeignArguments::add_float(float value) { add_floating(std::bit_cast<uint32_t>(value)); }
void ForeignArguments::add_double(double value) { add_floating(std::bit_cast<uint64_t>(value)); }

void ForeignArguments::add_floating(uint64_t bits) {
  if (convention_ == Convention::by_position) {
    floating_positions_ |= 1u << bytes_ / kWord;
    add_integer(bits, kWord);
  } else {
    words_[kMostIntegers + floats_++] = bits;
  }
}

template <class Result>
Result ForeignArguments::call(uintptr_t function) const {
#if defined(__x86_64__)
  if (convention_ == Convention::by_position) {
    return call_by_position<Result>(
        function, words_.data(), floating_positions_,
        std::make_index_sequence<kMostIntegers + kMostFloats - kRegistersOfWindows>());
  }
#endif
  return call_in_two_banks<Result>(function, words_.data(),
                                   std::make_index_sequence<kMostIntegers>(),
                                   std::make_index_sequence<kMostFloats>());
}

uint64_t ForeignArguments::call_for_integer(uintptr_t function) const {
  return call<uint64_t>(function);
}

uint64_t ForeignArguments::call_for_floating(uintptr_t function) const {
  return std::bit_cast<uint64_t>(call<double>(function));
}

}  // namespace tensormap::platform

#include "kernels/fused/casts.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <type_traits>

namespace tensormap::fused {
namespace {

struct Bool {
  uint8_t byte;
};
struct Half {
  uint16_t bits;
};
template <class T>
struct Complex {
  T real, imag;
};

template <class T>
constexpr bool kComplex = requires(T value) { value.imag; };

float widen(Half half) {
  const uint32_t sign = (half.bits & 0x8000u) << 16, rest = half.bits & 0x7fffu;
  if (rest < 0x400) {
    return std::bit_cast<float>(sign |
                                std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24f));
  }
  return std::bit_cast<float>(sign | ((rest << 13) + ((rest >= 0x7c00 ? 224u : 112u) << 23)));
}

// To the nearest, and ties to even, whatever the rounding mode.
Half narrow(double value, int& raised) {
  const auto bits = std::bit_cast<uint64_t>(value);
  const auto with_sign = [&](uint64_t rest) {
    return Half{static_cast<uint16_t>((bits >> 48 & 0x8000) | rest)};
  };
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  const uint64_t fraction = bits & ((uint64_t{1} << 52) - 1);
  if (exponent == 1024) return with_sign(fraction ? 0x7e00 : 0x7c00);
  if (bits << 1 == 0) return with_sign(0);
  const bool tiny = exponent < -14;
  const int dropped = std::min(tiny ? 28 - exponent : 42, 60);
  const uint64_t whole = fraction | uint64_t{1} << 52, half = uint64_t{1} << (dropped - 1);
  if (tiny && whole & (2 * half - 1)) raised |= FE_UNDERFLOW;
  uint64_t rest = (whole + half - 1 + (whole >> dropped & 1)) >> dropped;
  if (!tiny) rest += static_cast<uint64_t>(exponent + 14) << 10;
  if (rest < 0x7c00) return with_sign(rest);
  raised |= FE_OVERFLOW;
  return with_sign(0x7c00);
}

template <class To, class From>
To convert(From value, int& raised) {
  if constexpr (std::is_same_v<From, Bool>) {
    return convert<To>(static_cast<uint8_t>(value.byte != 0), raised);
  } else if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(widen(value), raised);
  } else if constexpr (kComplex<From> && kComplex<To>) {
    using Part = decltype(To::real);
    return {static_cast<Part>(value.real), static_cast<Part>(value.imag)};
  } else if constexpr (kComplex<From>) {
    return Bool{value.real != 0 || value.imag != 0};
  } else if constexpr (kComplex<To>) {
    return {static_cast<decltype(To::real)>(value), 0};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{value != 0};
  } else if constexpr (std::is_same_v<To, Half>) {
    return narrow(
        std::is_same_v<From, double> ? static_cast<double>(value) : static_cast<float>(value),
        raised);
  } else if constexpr (std::is_floating_point_v<From> && sizeof(From) <= 8 && sizeof(To) < 4) {
    // As NumPy's compilers do it. Clang would clamp some values that are out of range.
    return static_cast<To>(static_cast<int32_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
bool cast(const char* from, char* to, int64_t count) {
  const auto* const in = reinterpret_cast<const From*>(from);
  auto* const out = reinterpret_cast<To*>(to);
  int raised = 0;
  constexpr bool kFromFloat = std::is_floating_point_v<From> || std::is_same_v<From, Half>;
  if constexpr (kFromFloat && std::is_integral_v<To>) {
    if (cast_may_fail({'f', sizeof(From)}, {std::is_signed_v<To> ? 'i' : 'u', sizeof(To)})) {
      using Limits = std::numeric_limits<To>;
      constexpr double kBelow = static_cast<double>(Limits::min()) - 1;
      constexpr double kAbove = static_cast<double>(Limits::max() / 2 + 1) * 2;
      for (int64_t i = 0; i < count; ++i) {
        using Real = std::conditional_t<std::is_same_v<From, long double>, From, double>;
        const auto value = convert<Real>(in[i], raised);
        if (!std::isgreater(value, kBelow) || !std::isless(value, kAbove)) return false;
      }
    }
  }
  for (int64_t i = 0; i < count; ++i) out[i] = convert<To>(in[i], raised);
  if (raised) std::feraiseexcept(raised);
  return true;
}

template <class Function>
CastFunction with_type(Numeric type, Function function) {
  const auto by_size = [&]<class... Types>(Types... samples) {
    CastFunction found = nullptr;
    ((sizeof(Types) == static_cast<size_t>(type.itemsize) && !found && (found = function(samples))),
     ...);
    return found;
  };
  using Long = long double;
  if (type.kind == 'b') return function(Bool{});
  if (type.kind == 'i') return by_size(int8_t{}, int16_t{}, int32_t{}, int64_t{});
  if (type.kind == 'u') return by_size(uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
  if (type.kind == 'f') return by_size(Half{}, float{}, double{}, Long{});
  return by_size(Complex<float>{}, Complex<double>{}, Complex<Long>{});
}

}  // namespace

CastFunction find_cast(Numeric from, Numeric to) {
  return with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) -> CastFunction {
      if constexpr (kComplex<From> && !kComplex<To> && !std::is_same_v<To, Bool>) {
        return nullptr;
      } else {
        return cast<From, To>;
      }
    });
  });
}

}  // namespace tensormap::fused

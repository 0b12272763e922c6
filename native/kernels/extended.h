// A floating-point type that holds dy x1 / x2² for any doubles, with at least 64 significant bits.
//
// As in loops.h, no function is inline here.
#pragma once

#include <cfloat>
#include <cstdint>

namespace tensormap::kernels {

// For systems whose long double is a double: Apple's arm64, and Microsoft's runtime. It rounds as
// x87 does, to 64 bits and to the nearest, and its exponent never runs out in a few steps.
class SoftExtended {
 public:
  SoftExtended() = default;
  SoftExtended(double value);
  explicit operator double() const;

  SoftExtended operator-() const;
  SoftExtended& operator+=(SoftExtended other);
  friend SoftExtended operator+(SoftExtended a, SoftExtended b);
  friend SoftExtended operator-(SoftExtended a, SoftExtended b);
  friend SoftExtended operator*(SoftExtended a, SoftExtended b);
  friend SoftExtended operator/(SoftExtended a, SoftExtended b);
  friend bool operator<(SoftExtended a, SoftExtended b);
  friend SoftExtended abs(SoftExtended value);
  friend bool isfinite(SoftExtended value);

 private:
  // (-1)^negative magnitude 2^exponent. The lowest bit stands for any that were lost below it.
  static SoftExtended rounded(bool negative, unsigned __int128 magnitude, int exponent);
  bool is_ordinary() const;  // not zero, infinite or NaN
  double stand_in() const;   // ±1 for an ordinary value, and else the value

  // The value is significand 2^exponent, with the top bit set. If that bit is clear, the value is
  // not ordinary, and the significand has the other bits of the double that it is.
  uint64_t significand_;
  int32_t exponent_;
  bool negative_;
};

#if __LDBL_MAX_EXP__ > 4 * __DBL_MAX_EXP__ + 256 && !defined(TENSORMAP_PORTABLE)
using Extended = long double;
#else
using Extended = SoftExtended;
#endif

}  // namespace tensormap::kernels

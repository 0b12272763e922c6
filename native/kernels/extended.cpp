// Each operation finds its result in 128 bits, exactly or with a sticky lowest bit, and rounds it
// once. If an operand is zero, infinite or NaN, then so is the result, or it is the other operand,
// and the processor's arithmetic on doubles tells which.
#include "kernels/extended.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace tensormap::kernels {
namespace {

using Bits128 = unsigned __int128;

constexpr int kFractionBits = DBL_MANT_DIG - 1, kBias = DBL_MAX_EXP - 1;
constexpr uint64_t kTopBit = uint64_t{1} << 63, kImplicitBit = uint64_t{1} << kFractionBits;

// value / 2^dropped, to the nearest and ties to even. `dropped` is from 1 to 127.
Bits128 shift_rounding(Bits128 value, int dropped) {
  const Bits128 kept = value >> dropped, rest = value - (kept << dropped);
  return kept + (rest + (kept & 1) > Bits128{1} << (dropped - 1));
}

}  // namespace

SoftExtended::SoftExtended(double value) : exponent_(0), negative_(std::signbit(value)) {
  significand_ = std::bit_cast<uint64_t>(value) & ~kTopBit;
  if (significand_ == 0 || !std::isfinite(value)) return;
  const int field = static_cast<int>(significand_ >> kFractionBits);
  significand_ = significand_ % kImplicitBit + (field ? kImplicitBit : 0);
  const int shift = std::countl_zero(significand_);
  significand_ <<= shift;
  exponent_ = std::max(field, 1) - kBias - kFractionBits - shift;
}

SoftExtended::operator double() const {
  if (!is_ordinary()) return stand_in();
  const int top = exponent_ + 63, scale = std::max(top, 1 - kBias);  // larger for a subnormal
  if (top > kBias) return stand_in() * HUGE_VAL;
  const int dropped = std::min(scale - kFractionBits - exponent_, 127);
  // The implicit bit, and any carry out of the rounding, add to the exponent's field.
  const uint64_t bits = (scale + kBias - 1) * kImplicitBit +
                        static_cast<uint64_t>(shift_rounding(significand_, dropped));
  return std::bit_cast<double>(bits | (negative_ ? kTopBit : 0));
}

bool SoftExtended::is_ordinary() const { return significand_ & kTopBit; }

double SoftExtended::stand_in() const {
  const double size = is_ordinary() ? 1 : std::bit_cast<double>(significand_);
  return negative_ ? -size : size;
}

SoftExtended SoftExtended::rounded(bool negative, Bits128 magnitude, int exponent) {
  if (magnitude == 0) return 0.0;
  const auto high = static_cast<uint64_t>(magnitude >> 64), low = static_cast<uint64_t>(magnitude);
  const int shift = high ? std::countl_zero(high) : 64 + std::countl_zero(low);
  const Bits128 significand = shift_rounding(magnitude << shift, 64);
  const bool carried = significand >> 64;
  SoftExtended result;
  result.significand_ = static_cast<uint64_t>(significand >> carried);
  result.exponent_ = exponent - shift + 64 + carried;
  result.negative_ = negative;
  return result;
}

SoftExtended SoftExtended::operator-() const {
  SoftExtended result = *this;
  result.negative_ = !negative_;
  return result;
}

SoftExtended& SoftExtended::operator+=(SoftExtended other) { return *this = *this + other; }

SoftExtended operator+(SoftExtended a, SoftExtended b) {
  if (!a.is_ordinary() || !b.is_ordinary()) {
    if (a.is_ordinary() && b.significand_ == 0) return a;
    if (b.is_ordinary() && a.significand_ == 0) return b;
    return a.stand_in() + b.stand_in();
  }
  if (std::pair(a.exponent_, a.significand_) < std::pair(b.exponent_, b.significand_)) {
    std::swap(a, b);
  }
  const int gap = std::min(a.exponent_ - b.exponent_, 127);
  const Bits128 large = Bits128{a.significand_} << 63, whole = Bits128{b.significand_} << 63;
  const Bits128 small = whole >> gap | (whole >> gap << gap != whole);
  return SoftExtended::rounded(
      a.negative_, a.negative_ == b.negative_ ? large + small : large - small, a.exponent_ - 63);
}

SoftExtended operator-(SoftExtended a, SoftExtended b) { return a + -b; }

SoftExtended operator*(SoftExtended a, SoftExtended b) {
  if (!a.is_ordinary() || !b.is_ordinary()) return a.stand_in() * b.stand_in();
  return SoftExtended::rounded(a.negative_ != b.negative_, Bits128{a.significand_} * b.significand_,
                               a.exponent_ + b.exponent_);
}

SoftExtended operator/(SoftExtended a, SoftExtended b) {
  if (!a.is_ordinary() || !b.is_ordinary()) return a.stand_in() / b.stand_in();
  const Bits128 dividend = Bits128{a.significand_} << 64, quotient = dividend / b.significand_;
  const Bits128 twice_rest = 2 * (dividend - quotient * b.significand_);
  const bool half = twice_rest >= b.significand_;
  const bool sticky = twice_rest != (half ? b.significand_ : 0);
  return SoftExtended::rounded(a.negative_ != b.negative_, quotient << 2 | half << 1 | sticky,
                               a.exponent_ - b.exponent_ - 66);
}

bool operator<(SoftExtended a, SoftExtended b) { return (a - b).stand_in() < 0; }

SoftExtended abs(SoftExtended value) { return value.negative_ ? -value : value; }

bool isfinite(SoftExtended value) { return std::isfinite(value.stand_in()); }

}  // namespace tensormap::kernels

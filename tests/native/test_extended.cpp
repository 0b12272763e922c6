// SoftExtended against the processor's long double, bit for bit where that is x87's.
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "check.h"
#include "kernels/extended.h"
#include "kernels/float_mode.h"

using tensormap::kernels::SoftExtended;

namespace {

std::mt19937_64 random_bits;

double draw() {
  using Limits = std::numeric_limits<double>;
  constexpr double kSpecial[] = {0,
                                 1,
                                 3,
                                 Limits::denorm_min(),
                                 Limits::min(),
                                 Limits::max(),
                                 Limits::infinity(),
                                 Limits::quiet_NaN()};
  const double sign = random_bits() % 2 ? 1 : -1;
  const uint64_t bits = random_bits();
  switch (random_bits() % 8) {
    case 0:
      return sign * kSpecial[bits % 8];
    case 1:
    case 2:
      return std::bit_cast<double>(bits);
    case 3:  // few bits, for ties
      return sign * std::ldexp(bits % 8, random_bits() % 140);
    default:
      return sign * std::ldexp(bits >> 11, random_bits() % 70);
  }
}

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

void results_beyond_the_range_of_double_come_back() {
  for (int i = 0; i < 100'000; ++i) {
    const double value = draw();
    CHECK(same(double(SoftExtended(value)), value));
    for (const SoftExtended scale : {0x1p1000, 0x1p-1000}) {
      CHECK(same(double(value * scale * scale / scale / scale), value));
    }
  }
  CHECK(double(SoftExtended(1) + 0x1p-63 - 1) == 0x1p-63);
  CHECK(double(SoftExtended(1) + 0x1p-64 - 1) == 0);
}

// Two doubles hold all 64 bits of a value that is in their range.
void check_same(SoftExtended got, long double expected) {
  const auto rounded = static_cast<double>(expected);
  CHECK(same(double(got), rounded));
  CHECK(same(double(got - rounded), static_cast<double>(expected - rounded)));
  CHECK(isfinite(got) == std::isfinite(expected));
}

void every_operation_rounds_as_x87_does() {
  for (int i = 0; i < 100'000; ++i) {
    const double p = draw(), q = draw(), r = draw(), s = draw();
    const bool cancels = i % 4 == 0;
    const SoftExtended a = SoftExtended(p) * q, b = cancels ? a + r : SoftExtended(r) / s;
    const long double x = (long double)p * q, y = cancels ? x + r : (long double)r / s;
    check_same(a + b, x + y);
    check_same(a - b, x - y);
    check_same(a * b, x * y);
    check_same(a / b, x / y);
    check_same(-abs(a), -std::abs(x));
    CHECK((a < b) == (x < y));
  }
}

}  // namespace

int main() {
  const tensormap::kernels::DefaultFloatMode mode;  // Windows starts x87 with 53 bits
  results_beyond_the_range_of_double_come_back();
  if (std::numeric_limits<long double>::digits == 64) every_operation_rounds_as_x87_does();
}

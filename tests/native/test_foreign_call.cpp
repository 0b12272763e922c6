// Arguments reach functions that a compiler made, in the convention that FOREIGN_CONVENTION names.
#include <cstring>
#include <random>
#include <type_traits>
#include <vector>

#include "check.h"
#include "foreign_functions.h"
#include "platform/foreign_call.h"

using namespace tensormap::platform;

#ifndef FOREIGN_CONVENTION
#define FOREIGN_CONVENTION kConvention
#endif

#define DECLARE(result, function, PARAMETERS, answer) \
  extern "C" FOREIGN result function(volatile double* PARAMETERS(AS_PARAMETER));
FOREIGN_FUNCTIONS(DECLARE)

namespace {

std::mt19937_64 random_bits;

class Call {
 public:
  Call() { arguments_.add_integer(reinterpret_cast<uintptr_t>(seen_), sizeof(void*)); }

  template <class T>
  T add_random() {
    const auto value = static_cast<T>(static_cast<int64_t>(random_bits()));
    if constexpr (std::is_same_v<T, float>) {
      arguments_.add_float(value);
    } else if constexpr (std::is_same_v<T, double>) {
      arguments_.add_double(value);
    } else {
      arguments_.add_integer(static_cast<int64_t>(value), sizeof value);
    }
    given_.push_back(static_cast<double>(value));
    return value;
  }

  template <class Result>
  void check(uintptr_t function, Result expected) {
    const uint64_t bits = std::is_floating_point_v<Result> ? arguments_.call_for_floating(function)
                                                           : arguments_.call_for_integer(function);
    CHECK(std::memcmp(&bits, &expected, sizeof expected) == 0);
    CHECK(given_ == std::vector(seen_, seen_ + given_.size()));
  }

 private:
  ForeignArguments arguments_{FOREIGN_CONVENTION};
  std::vector<double> given_;
  double seen_[32] = {};
};

}  // namespace

#define DRAW(type, name) [[maybe_unused]] const type name = call.add_random<type>();
#define CHECK_CALL(result, function, PARAMETERS, answer)               \
  {                                                                    \
    Call call;                                                         \
    PARAMETERS(DRAW)                                                   \
    call.check<result>(reinterpret_cast<uintptr_t>(function), answer); \
  }

int main() {
  for (int round = 0; round < 100; ++round) {
    FOREIGN_FUNCTIONS(CHECK_CALL)
  }
}

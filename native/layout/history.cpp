#include "layout/history.h"

#include <stdexcept>

#include "layout/footprint.h"
#include "layout/tuple_text.h"

namespace tensormap {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void refuse(size_t index, std::span<const int64_t> values,
                                                   const char* fault) {
  throw std::invalid_argument("history step " + std::to_string(index) + ", " +
                              tuple_text(values.data(), values.size()) + ", " + fault);
}

[[gnu::noinline]] Step hashed_step(size_t index, Step::Kind kind, std::span<const int64_t> values) {
  if (index == 0) throw std::invalid_argument("a history must start with a view step");
  if (values.size() > kMaxAxes) refuse(index, values, "has too many axes");
  uint64_t hash = values.size(), seen = 0;
  for (const int64_t value : values) {
    if (kind == Step::Kind::reshape) {
      if (value < 0) refuse(index, values, "has a negative size");
    } else {
      if (static_cast<uint64_t>(value) >= values.size() || seen >> value & 1) {
        refuse(index, values, "is not a permutation");
      }
      seen |= uint64_t{1} << value;
    }
    hash = Footprint::mix(hash + 0x9e3779b97f4a7c15) + value;
  }
  return {~static_cast<uint64_t>(kind), hash};
}

}  // namespace

Step make_step(size_t index, Step::Kind kind, std::span<const int64_t> values, uint64_t first,
               uint64_t last) {
  if (kind != Step::Kind::view) return hashed_step(index, kind, values);
  if (values.size() != 2 || static_cast<uint64_t>(values[0]) > first ||
      values[1] < static_cast<int64_t>(last)) {
    refuse(index, values, "is not a pair of bounds that holds the view");
  }
  return {static_cast<uint64_t>(values[0]), static_cast<uint64_t>(values[1])};
}

}  // namespace tensormap

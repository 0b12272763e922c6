// Do two footprints share a byte? No method ever answers "disjoint" when they do.
#pragma once

#include <string_view>

#include "layout/bounded_sum.h"
#include "layout/footprint.h"

namespace tensormap {

enum class Method : uint8_t { exact, bbox, hbb, gcd };

// Throws std::invalid_argument.
Method parse_method(std::string_view name);
const char* name_of(Method method);

// The test that gave an answer.
enum class Tier : uint8_t { empty, storage, bounds, history, dense, lattice, search, budget };
inline constexpr size_t kTiers = 8;
const char* name_of(Tier tier);

struct Answer {
  Verdict verdict;  // `unknown`: may overlap
  Tier tier;
  uint32_t step = 0;  // for Tier::history, the step at which the walk ended
};

// About a millisecond of search.
inline constexpr uint64_t kDefaultWork = 400'000;

Answer compare(const Footprint& a, const Footprint& b, Method method = Method::exact,
               uint64_t max_work = kDefaultWork);

inline bool overlaps(const Footprint& a, const Footprint& b, Method method = Method::exact) {
  return compare(a, b, method).verdict != Verdict::disjoint;
}

// True only if every byte of `inner` is in `outer`. It recognises a dense `outer`, an equal one,
// and any slice of it; it may miss stranger cases. Both are in one storage and not empty.
bool covers(const Footprint& outer, const Footprint& inner);

}  // namespace tensormap

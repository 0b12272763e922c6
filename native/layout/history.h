// The steps that led from a storage to a view. Only the "hbb" method reads them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensormap {

inline constexpr size_t kMaxSteps = 64;

// A view step is its first and last byte. Of the others only equality matters, so they are a mark
// and a hash. Were two hashes to collide, a comparison would go on to later bounds, which is still
// sound: every step's bounds hold the view.
struct Step {
  enum class Kind : uint8_t { view, reshape, transpose };

  bool is_view() const { return first <= INT64_MAX; }
  bool operator==(const Step&) const = default;

  uint64_t first, last;
};

using History = std::span<const Step>;

// Step number `index` of the history of a view with bytes from `first` to `last`. The values are
// (first byte, last byte), the shape, or the permutation. Throws std::invalid_argument.
Step make_step(size_t index, Step::Kind kind, std::span<const int64_t> values, uint64_t first,
               uint64_t last);

}  // namespace tensormap

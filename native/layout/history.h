// The steps that led from a storage to a view. Only the "hbb" method reads them.
#pragma once

#include <cstdint>
#include <vector>

namespace tensormap {

struct Step {
  enum class Kind : uint8_t { view, reshape, transpose };
  Kind kind;
  std::vector<int64_t> values;  // (first byte, last byte), the shape, or the permutation

  bool operator==(const Step&) const = default;
};

using History = std::vector<Step>;

}  // namespace tensormap

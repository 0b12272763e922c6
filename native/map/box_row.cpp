#include "map/box_row.h"

#include <bit>
#include <cstring>

namespace tensormap {
namespace {

// Sixteen bytes, which every 64-bit processor has.
using Bounds [[gnu::vector_size(16)]] = uint64_t;
using Residues [[gnu::vector_size(16)]] = int32_t;

template <class Vector>
Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

}  // namespace

inline uint32_t BoxRow::bounds_missed(const BoxQuery& query) const {
  Bounds bits{};
  for (size_t i = kSize; i > 0;) {
    i -= 2;
    // Bytes lie below 2^63, so the sign of a difference compares them.
    const Bounds gaps =
        (query.last() - load<Bounds>(&first_[i])) | (load<Bounds>(&last_[i]) - query.first());
    bits = bits << 2 | gaps >> 63;
  }
  return bits[0] | bits[1] << 1;
}

inline uint32_t BoxRow::arcs_missed(const Arcs& arcs, const BoxQuery::Projection& own) {
  Residues bits{};
  for (size_t i = 0; i < kSize; i += 4) {
    const auto low = load<Residues>(&arcs.low[i]), high = load<Residues>(&arcs.high[i]);
    const Residues missed =
        ((low > own.high) | (own.low > high)) & (own.low_above > high) & (low > own.high_below);
    bits |= missed & Residues{1, 2, 4, 8} << i;
  }
  return bits[0] | bits[1] | bits[2] | bits[3];
}

Box BoxRow::bounding_box(size_t size, const Pitches& shared) const {
  Box all = (*this)[0];
  if ((shared[0] | shared[1]) == 0) {
    for (size_t i = 1; i < size; ++i) all.include(Box::of_bounds(first_[i], last_[i]));
  } else {
    for (size_t i = 1; i < size; ++i) all.include((*this)[i]);
  }
  return all;
}

uint32_t BoxRow::hits(BoxQuery& query, size_t size, const Pitches& shared) const {
  uint32_t hits = ((1u << size) - 1) & ~bounds_missed(query);
  for (size_t k = 0; k < 2; ++k) {
    if (shared[k] != kMixed) {
      if (shared[k]) hits &= ~arcs_missed(arcs_[k], query.projection(k, shared[k]));
      continue;
    }
    uint64_t pitch = 0;
    uint32_t missed = 0;
    for (uint32_t left = hits; left; left &= left - 1) {
      const int i = std::countr_zero(left);
      if (pitch_[k][i] == 0) continue;
      if (pitch_[k][i] != pitch) {
        pitch = pitch_[k][i];
        missed = arcs_missed(arcs_[k], query.projection(k, pitch));
      }
      hits &= ~(missed & 1u << i);
    }
  }
  return hits;
}

}  // namespace tensormap

// Objects and variables have no bytes to track, so each stands in the map as one byte of its own.
#pragma once

#include <cstdint>
#include <functional>

#include "bindings/python.h"
#include "layout/footprint.h"

namespace tensormap::bindings {

struct Identity {
  static constexpr uint64_t kTile = INT64_MAX;  // IDENTITY_TILE in _recording.py

  const void* object = nullptr;
  const void* key = nullptr;  // for a global: `object` is its module's dict, and this its name

  bool operator==(const Identity&) const = default;

  // The same as tm.Region(object, key, 1, IDENTITY_TILE).
  Footprint footprint() const {
    return {{Storage::Kind::region, reinterpret_cast<uintptr_t>(object), kTile},
            reinterpret_cast<intptr_t>(key),
            1};
  }

  nb::tuple to_python() const {
    return nb::make_tuple(reinterpret_cast<uintptr_t>(object), reinterpret_cast<uintptr_t>(key));
  }
};

}  // namespace tensormap::bindings

template <>
struct std::hash<tensormap::bindings::Identity> {
  size_t operator()(const tensormap::bindings::Identity& identity) const {
    return tensormap::Footprint::mix(reinterpret_cast<uintptr_t>(identity.object) +
                                     31 * reinterpret_cast<uintptr_t>(identity.key));
  }
};

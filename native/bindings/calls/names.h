// What a value is called in the user's program, such as `self.tiles[3]`. Names are kept as steps
// and spelled out only when somebody reads one.
#pragma once

#include <span>

#include "bindings/python.h"

namespace tensormap::bindings {

struct Name {
  enum class Step : uint8_t { root, item, attribute, suffix };

  nb::object key;  // not valid for an item of a sequence, or for a parameter with no known name
  int32_t index = 0;
  int32_t parent = -1;  // in the list of names that goes with this one
  Step step = Step::root;
};

nb::object spell(const Name& name, std::span<const Name> parents);

}  // namespace tensormap::bindings

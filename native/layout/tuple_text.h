// Shapes and strides in error messages, as Python prints them.
#pragma once

#include <cstddef>
#include <string>

namespace tensormap {

template <class Integer>
std::string tuple_text(const Integer* values, size_t count) {
  std::string text = "(";
  for (size_t i = 0; i < count; ++i) text.append(i ? ", " : "").append(std::to_string(values[i]));
  return text + (count == 1 ? ",)" : ")");
}

}  // namespace tensormap

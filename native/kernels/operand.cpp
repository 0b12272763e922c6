#include "kernels/operand.h"

namespace tensormap::kernels {

std::string format_shape(std::span<const int64_t> shape) {
  std::string text = "(";
  for (int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace tensormap::kernels

// What a tm_map handle points to.
#pragma once

#include <vector>

#include "map/tensor_map.h"
#include "tensormap/map.h"

struct tm_map {
  tensormap::TensorMap map;
  std::vector<tensormap::Access> accesses{};
  // Two, so that a call that fails keeps the last result.
  std::vector<tensormap::TaskId> result{}, next_result{};
};

// What a tm_map handle points to.
#pragma once

#include "map/tensor_map.h"
#include "tensormap/map.h"

struct tm_map {
  tensormap::TensorMap map;
};

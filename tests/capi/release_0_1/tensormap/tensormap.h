/* The C API of tensormap. */
#ifndef TENSORMAP_TENSORMAP_H
#define TENSORMAP_TENSORMAP_H

#include "tensormap/map.h"
#include "tensormap/runtime.h"
#include "tensormap/status.h"
#include "tensormap/view.h"

#endif

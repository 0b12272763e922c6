// Large containers of plain values, such as a vocabulary that every task reads. Looking at each
// item for each task would cost milliseconds, so the last few are remembered with their items.
// Finding one again compares addresses alone, and is exact, since the items are held and cannot
// change.
#pragma once

#include <optional>

#include "bindings/calls/watch.h"

namespace tensormap::bindings::tables {

// The digest of a list, tuple or dict whose items are those of a remembered one.
std::optional<Digest> recall(PyObject* container);

// Does nothing unless it is large, and all its keys and items are inert.
void remember(PyObject* container);

void forget_all();

}  // namespace tensormap::bindings::tables

// Reading a DLPack capsule, of version 1 or before, without taking the tensor out of it.
#pragma once

#include "bindings/layout/read_view.h"

namespace tensormap::bindings {

ViewInfo read_dlpack(nb::handle capsule, const PartSink& sink);

}  // namespace tensormap::bindings

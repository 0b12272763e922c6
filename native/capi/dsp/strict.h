// What the host has no use for, but a chip goes wrong on. Only programs built with --dsp are held
// to it. The checks throw std::invalid_argument.
#pragma once

#include "capi/dsp/call.h"

namespace tensormap::capi {

// Before any pointer in the parameters is followed.
void check_types_and_pointers(const KernelCall& call);
// Once the sizes are known to agree with the shapes.
void check_as_chip(const KernelCall& call);
// A chip leaves its working data there.
void overwrite_scratch(const KernelCall& call);

}  // namespace tensormap::capi

#include "bindings/module.h"

#include "bindings/runtime/ambient.h"
#include "bindings/runtime/engine.h"
#include "bindings/runtime/foreign.h"
#include "bindings/runtime/plain_call.h"

void tensormap::bindings::bind_runtime(nb::module_ module) {
  // A runtime that cannot be closed, after a fork or at exit, is left alone on purpose.
  nb::set_leak_warnings(false);
  for (const auto bind :
       {bind_call_site, bind_ambient, bind_marks, bind_foreign, bind_task, bind_plain_call,
        bind_allocations, bind_recorder, bind_engine, bind_replay}) {
    bind(module);
  }
}

#include "bindings/module.h"

#include "bindings/runtime/allocations.h"
#include "bindings/runtime/block.h"
#include "bindings/runtime/engine.h"
#include "bindings/runtime/foreign.h"
#include "bindings/runtime/recorder.h"

namespace tensormap::bindings {

RuntimeHooks runtime_hooks;

namespace {

void set_hooks(nb::kwargs given) {
  const auto take = [&](const char* name) { return nb::object(given[name]).release(); };
  future_type = reinterpret_cast<PyTypeObject*>(take("future_type").ptr());
  runtime_hooks = {take("div_grad"),       take("call_now"),       take("fill_in"),
                   take("outside_result"), take("with_originals"), take("announce_writes"),
                   take("fold"),           take("captures"),       take("capture_torch"),
                   take("run_inside"),     take("changed"),        take("unordered"),
                   take("limit_met"),      take("refuse_device"),  take("only_holders_of_base"),
                   take("nothing")};
}

}  // namespace

void bind_runtime(nb::module_ module) {
  // A runtime that cannot be closed, after a fork or at exit, is left alone on purpose.
  nb::set_leak_warnings(false);
  module.def("set_hooks", set_hooks);
  for (const auto bind : {bind_block, bind_mutex, bind_surroundings, bind_foreign, bind_task,
                          bind_allocations, bind_recorder, bind_engine, bind_captured_tasks}) {
    bind(module);
  }
}

}  // namespace tensormap::bindings

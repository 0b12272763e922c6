// A lock for the runtime's Python code. Ctrl-C can strike between a `with` statement's acquire and
// its body and leave a Python lock held; it cannot do that to one native call.
#include <mutex>

#include "bindings/runtime/engine.h"

namespace tensormap::bindings {

void bind_mutex(nb::module_ module) {
  nb::class_<std::recursive_mutex>(module, "Mutex")
      .def(nb::init<>())
      .def("run", [](std::recursive_mutex& mutex, nb::handle action) {
        std::unique_lock guard(mutex, std::try_to_lock);
        if (!guard) without_gil([&] { guard.lock(); });
        return action();
      });
}

}  // namespace tensormap::bindings

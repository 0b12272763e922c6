#include "bindings/runtime/surroundings.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "bindings/calls/objects.h"
#include "bindings/runtime/block.h"
#include "bindings/runtime/hooks.h"

namespace tensormap::bindings {
namespace {

// Functions of torch._C. Each of `unusual` gives a false value in torch's default state.
struct Torch {
  PyObject *is_grad_enabled, *set_grad_enabled;
  PyObject* unusual[4];
};

PyObject* modules = nullptr;
std::atomic<Py_ssize_t> modules_searched{0};
std::atomic<const Torch*> torch{nullptr};
std::atomic<bool> has_captures{false};
TableLock captures_lock;
PyObject* captures = nullptr;  // a tuple

void look_for_torch() {
  const nb::object core = nb::borrow<nb::dict>(modules).get("torch._C", nb::none());
  const nb::object package = nb::borrow<nb::dict>(modules).get("torch", nb::none());
  if (core.is_none() || !nb::hasattr(package, "inference_mode")) return;  // still being imported
  const auto take = [&](const char* name) { return nb::object(core.attr(name)).release().ptr(); };
  torch = new Torch{take("is_grad_enabled"),
                    take("_set_grad_enabled"),
                    {take("is_inference_mode_enabled"), take("_is_any_autocast_enabled"),
                     take("_len_torch_function_stack"), take("_len_torch_dispatch_stack")}};
}

void look_for_libraries() {
  const Py_ssize_t count = module_count();
  if (modules_searched.exchange(count) == count) return;
  try {
    if (!torch) look_for_torch();
    nb::object fresh = runtime_hooks.captures();
    const bool any = nb::len(fresh) > 0;
    nb::object old;
    std::lock_guard guard(captures_lock);
    old = nb::steal(std::exchange(captures, fresh.release().ptr()));
    has_captures = any;
  } catch (...) {
    modules_searched = 0;
    throw;
  }
}

bool ask(PyObject* question) {
  return PyObject_IsTrue(checked(PyObject_CallNoArgs(question)).ptr()) == 1;
}

// A fresh copy of a context refers to one object: an immutable map, which is replaced whenever a
// variable is set. Should an interpreter hold anything else, this returns no object.
nb::object current_variables() {
  struct Found {
    PyObject* object = nullptr;
    int count = 0;
  } found;
  const auto visit = [](PyObject* object, void* argument) {
    auto& seen = *static_cast<Found*>(argument);
    seen = {object, seen.count + 1};
    return 0;
  };
  const nb::object copy = checked(PyContext_CopyCurrent());
  Py_TYPE(copy.ptr())->tp_traverse(copy.ptr(), visit, &found);
  return found.count == 1 ? nb::borrow(found.object) : nb::object();
}

nb::object task_context() {
  nb::object context = checked(PyContext_CopyCurrent());
  if (PyContext_Enter(context.ptr()) < 0) throw nb::python_error();
  PyObject* token = PyContextVar_Set(current_block, Py_None);
  PyContext_Exit(context.ptr());
  checked(token);
  return context;
}

}  // namespace

Py_ssize_t module_count() { return PyDict_Size(modules); }

nb::object ContextCache::get() {
  nb::object variables = current_variables();
  {
    nb::ft_lock_guard guard(mutex_);
    if (variables.is_valid() && variables.is(variables_)) return context_;
  }
  const nb::object context = task_context();
  nb::object old = context;
  nb::ft_lock_guard guard(mutex_);
  std::swap(variables_, variables);
  std::swap(context_, old);
  return context;
}

void ContextCache::clear() {
  nb::object variables, context;
  nb::ft_lock_guard guard(mutex_);
  std::swap(variables_, variables);
  std::swap(context_, context);
}

Surroundings Surroundings::capture(ContextCache& contexts) {
  if (modules_searched.load(std::memory_order_relaxed) != module_count()) look_for_libraries();
  Surroundings captured;
  captured.context = contexts.get();
  captured.floats = FloatControl::current();
  const auto add = [&](nb::object manager) {
    if (manager.is_none()) return;
    if (!captured.managers.is_valid()) captured.managers = nb::list();
    nb::borrow<nb::list>(captured.managers).append(manager);
  };
  if (const Torch* loaded = torch.load(std::memory_order_acquire)) {
    captured.grad = ask(loaded->is_grad_enabled) ? Grad::enabled : Grad::disabled;
    if (std::ranges::any_of(loaded->unusual, ask)) add(runtime_hooks.capture_torch());
  }
  if (!has_captures.load(std::memory_order_acquire)) return captured;
  std::unique_lock guard(captures_lock);
  const nb::object all = nb::borrow(captures);
  guard.unlock();
  for (const nb::handle each : nb::borrow<nb::tuple>(all)) add(each());
  return captured;
}

// Nothing is put back but the context: the next task sets the modes again.
Surroundings::Entered::Entered(const Surroundings& surroundings)
    : context(checked(PyContext_Copy(surroundings.context.ptr()))) {
  surroundings.floats.apply();
  if (surroundings.grad != Grad::no_torch) {
    const Torch& loaded = *torch.load(std::memory_order_acquire);
    const bool enabled = surroundings.grad == Grad::enabled;
    if (ask(loaded.is_grad_enabled) != enabled) nb::handle(loaded.set_grad_enabled)(enabled);
  }
  if (PyContext_Enter(context.ptr()) < 0) throw nb::python_error();
}

Surroundings::Entered::~Entered() {
  if (PyContext_Exit(context.ptr()) < 0) PyErr_WriteUnraisable(nullptr);
}

void bind_surroundings(nb::module_ module) {
  modules = Py_NewRef(PyImport_GetModuleDict());
  module.def("captures_changed", [] { modules_searched = 0; });
}

}  // namespace tensormap::bindings

// The walker, on torch tensors. Besides its memory a tensor has a gradient, a storage that can be
// resized, and a version counter and a history that it shares with every view of its base.
#include <nanobind/ndarray.h>

#include <atomic>

#include "bindings/calls/walker.h"
#include "bindings/calls/writers.h"

namespace tensormap::bindings {
namespace {

// DLPack's table of C functions, which reads a tensor ten times as fast as its attributes do.
struct ExchangeApi {
  uint32_t major, minor;
  void* older;
  void *allocate, *to_managed, *from_managed;
  int (*describe)(void* tensor, nb::dlpack::dltensor* out);
};

// Null for a subclass, which may keep its data elsewhere, and for a torch that has no such table.
const ExchangeApi* exchange_api(PyObject* tensor) {
  static PyObject* const name = interned("__dlpack_c_exchange_api__");
  const std::string_view type = Py_TYPE(tensor)->tp_name;
  if (type != "Tensor" && type != "Parameter") return nullptr;
  const nb::object capsule = nb::type_lookup(nb::handle(tensor).type(), nb::handle(name));
  if (!capsule.is_valid() || !PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api"))
    return nullptr;
  const auto* api =
      static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->major == 1 && api->describe ? api : nullptr;
}

// False, with nothing added, unless it is a dense tensor in the CPU's memory.
bool append_dense(PyObject* tensor, std::vector<Access>& accesses) {
  const ExchangeApi* api = exchange_api(tensor);
  nb::dlpack::dltensor view;
  if (!api) return false;
  if (api->describe(tensor, &view) != 0) return PyErr_Clear(), false;
  const int64_t bits = view.dtype.bits * view.dtype.lanes;
  const auto axes = static_cast<size_t>(view.ndim);
  if (view.device.device_type != nb::device::cpu::value || bits % 8 || axes > kMaxAxes ||
      !view.data) {
    return false;
  }
  std::array<int64_t, kMaxAxes> strides;
  for (size_t i = 0; i < axes && view.strides; ++i) strides[i] = view.strides[i] * (bits / 8);
  const auto address =
      reinterpret_cast<int64_t>(view.data) + static_cast<int64_t>(view.byte_offset);
  const Strided bytes{{},   address,    bits / 8,
                      axes, view.shape, view.strides ? strides.data() : nullptr};
  if (accesses.emplace_back(bytes, false).footprint.empty()) accesses.pop_back();
  return true;
}

bool is_true(PyObject* tensor, PyObject* attribute) {
  return checked(PyObject_GetAttr(tensor, attribute)).ptr() == Py_True;
}

nb::object base_of(PyObject* tensor) {
  static PyObject* const name = interned("_base");
  nb::object base = checked(PyObject_GetAttr(tensor, name));
  return base.is_none() ? nb::borrow(tensor) : base;
}

// Until then no tensor has a history, and its base need not be looked up.
std::atomic<bool> autograd_in_use{false};

}  // namespace

void Walker::visit_tensor(PyObject* tensor, const Context& context, const Name& name) {
  static PyObject *const requires_grad = interned("requires_grad"), *const grad = interned("grad");
  static PyObject *const is_leaf = interned("is_leaf"), *const retains = interned("retains_grad");
  const size_t first = accesses_.size(), touch = reach_.touches.size();
  if (append_dense(tensor, accesses_)) {
    add_view(tensor, true, first, context, name);
  } else {
    visit_view(tensor, context, name);
  }
  if (reach_.touches.size() == touch) return;
  const Mode mode = reach_.touches[touch].writes() ? Mode::inout : Mode::in;
  reach_.writes_tensors |= mode != Mode::in;
  if (options_.only_marks) return;

  Context inner = context;
  inner.passed = inner.own_mark = false;
  const bool has_writer = heed_writer({tensor}, Late::Of::value, tensor, inner, name);
  const bool with_grad = is_true(tensor, requires_grad);
  if (with_grad) {
    autograd_in_use.store(true, std::memory_order_relaxed);
    with_grad_.push_back(touch);
  } else if (mode != Mode::in) {
    written_without_grad_.push_back(touch);
  }
  // Torch's idiom for an output of unknown shape is an empty tensor, which the task resizes.
  const bool is_empty = accesses_.size() == first;
  if (is_empty) add_identity(tensor, {tensor}, mode, context, name);
  if (has_writer || autograd_in_use.load(std::memory_order_relaxed)) {
    const nb::object base = base_of(tensor);
    add_identity(base.ptr(), {base.ptr()}, with_grad ? mode : Mode::in, context, name);
    reach_.touches.back().constant = !with_grad;
  }
  if (!with_grad || !(is_true(tensor, is_leaf) || is_true(tensor, retains))) return;
  const nb::object gradient = checked(PyObject_GetAttr(tensor, grad));
  if (gradient.is_none() || !enter(gradient.ptr(), inner, name).second) return;
  if (inner.mode == Mode::out) inner.mode = Mode::inout;
  visit(gradient.ptr(), inner, {nb::borrow(grad), 0, add_name(name), Name::Step::attribute});
}

// Some tensor of the call requires a gradient.
void Walker::finish_tensors() {
  const std::vector<size_t> sources = std::exchange(with_grad_, {});
  const nb::object torch = nb::module_::import_("torch");
  // What is computed from it, and written into another tensor, gives that one's base a history.
  if (!written_without_grad_.empty() && !(call_.hints & CodeRule::kDetaches) &&
      torch.attr("is_grad_enabled")().ptr() == Py_True) {
    for (const size_t index : written_without_grad_) {
      const Touch touch = reach_.touches[index];
      const nb::object base = base_of(touch.value.ptr());
      add_identity(base.ptr(), {base.ptr()}, Mode::inout, {.reached = touch.reached}, touch.name);
    }
  }
  if (!(call_.hints & CodeRule::kBackward)) return;
  // backward() writes the gradient of every leaf in the history, however the task came by it.
  nb::list tensors;
  for (const size_t index : sources) tensors.append(reach_.touches[index].value);
  const Name name = reach_.touches[sources.front()].name;
  const Context written{.mode = Mode::inout, .reached = Reached::object, .marked = true};
  for (const nb::handle leaf : nb::handle(hooks.leaves_of)(tensors)) {
    Context inner = written;
    add_identity(leaf.ptr(), {leaf.ptr()}, Mode::inout, written, name);
    heed_writer({leaf.ptr()}, Late::Of::value, leaf.ptr(), inner, name);
    visit(leaf.ptr(), {.mode = Mode::in, .reached = Reached::object}, name);
    visit(nb::object(leaf.attr("grad")).ptr(), written, name);
  }
  with_grad_.clear();
}

}  // namespace tensormap::bindings

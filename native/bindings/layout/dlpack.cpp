#include "bindings/layout/dlpack.h"

#include <nanobind/ndarray.h>

#include <stdexcept>
#include <string>

namespace tensormap::bindings {
namespace {

using Tensor = nb::dlpack::dltensor;

// What a "dltensor_versioned" capsule points to. A "dltensor" capsule points to the tensor itself.
struct Versioned {
  uint32_t major, minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

constexpr uint64_t kReadOnly = 1, kIsCopy = 2, kPadded = 4;

// Host memory that a GPU's driver pinned has its ordinary address.
bool is_host(int32_t device) {
  return device == nb::device::cpu::value || device == nb::device::cuda_host::value ||
         device == nb::device::rocm_host::value;
}

ViewInfo read_tensor(const Tensor& tensor, uint64_t flags, const PartSink& sink) {
  const int64_t bits = tensor.dtype.bits * tensor.dtype.lanes;
  if (flags & kIsCopy) throw std::invalid_argument("the object's DLPack export is a copy");
  if (bits % 8 != 0 && !(flags & kPadded)) {
    throw std::invalid_argument("a DLPack tensor packs elements of " + std::to_string(bits) +
                                " bits; view it as whole bytes");
  }
  Strided view{{},
               static_cast<int64_t>(reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset),
               (bits + 7) / 8,
               static_cast<size_t>(tensor.ndim),
               tensor.shape};
  std::array<int64_t, kMaxAxes> strides;
  if (tensor.strides && view.ndim <= kMaxAxes) {
    for (size_t i = 0; i < view.ndim; ++i) {
      if (__builtin_mul_overflow(tensor.strides[i], view.itemsize, &strides[i])) {
        throw std::overflow_error("a DLPack stride of " + std::to_string(tensor.strides[i]) +
                                  " elements overflows a signed 64-bit integer");
      }
    }
    view.strides = strides.data();
  }
  const auto [type, index] = tensor.device;
  if (!is_host(type)) view.storage = {Storage::Kind::device, uint64_t(type), uint64_t(index)};
  sink(view);
  return {true, !(flags & kReadOnly), is_host(type), false};
}

}  // namespace

ViewInfo read_dlpack(nb::handle capsule, const PartSink& sink) {
  const auto pointer = [&](const char* name) {
    return PyCapsule_IsValid(capsule.ptr(), name) ? PyCapsule_GetPointer(capsule.ptr(), name)
                                                  : nullptr;
  };
  if (void* tensor = pointer("dltensor"))
    return read_tensor(*static_cast<Tensor*>(tensor), 0, sink);
  const auto* versioned = static_cast<Versioned*>(pointer("dltensor_versioned"));
  if (!versioned || versioned->major != 1) {
    throw std::invalid_argument("__dlpack__ returned no DLPack capsule of version 1 or before");
  }
  return read_tensor(versioned->tensor, versioned->flags, sink);
}

}  // namespace tensormap::bindings

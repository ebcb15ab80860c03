#include "exchange.h"

#include "call.h"
#include "node_kernels/dlpack.h"

namespace nk {

namespace {

struct Export {
  DLManagedTensorVersioned managed;
  Held held;  // of the TensorView
};

void deleteExport(DLManagedTensorVersioned* managed) { delete static_cast<Export*>(managed->manager_ctx); }

}  // namespace

DLManagedTensorVersioned* exportTensor(const TensorView& tensor) {
  auto view = std::make_shared<TensorView>(tensor);
  auto* exported = new Export{{}, {tensor.storage->device.runtime.shared_from_this(), view}};
  exported->managed = {
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, exported, deleteExport, 0, view->toDLTensor()};
  return &exported->managed;
}

TensorView importTensor(Runtime& runtime, DLManagedTensorVersioned* managed) {
  std::shared_ptr<DLManagedTensorVersioned> owner(managed, nk_dlpack_delete);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    throw Failure("INVALID_ARGUMENT", "The tensor uses DLPack " + std::to_string(managed->version.major) +
                                          "; only version 1 is supported.");
  }
  if (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) {
    throw Failure("INVALID_ARGUMENT",
                  "The DLPack tensor is read-only, and kernels may write. Export a copy.");
  }
  if (managed->deleter == deleteExport) {
    // This addon exported the tensor. Reuse its storage, so that streams stay ordered between the two
    // tensors.
    Held& held = static_cast<Export*>(managed->manager_ctx)->held;
    if (held.runtime.get() == &runtime) return *static_cast<TensorView*>(held.object.get());
  }
  const DLTensor& tensor = managed->dl_tensor;
  TensorView view = TensorView::describe(tensor);
  char* data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (view.dtype.bits == 0 || reinterpret_cast<uintptr_t>(data) % (view.dtype.bits / 8) != 0) {
    throw Failure("LAYOUT_MISMATCH", "The DLPack tensor's data is not aligned to its element size.");
  }
  view.storage = runtime.device(tensor.device).borrow(data, [owner] {});
  return view;
}

void defineDLPack(Exports& exports) {
  exports.define("toDLPack", [](Runtime& runtime, Arguments) {
    napi_value capsule = nullptr;
    if (nk_dlpack_wrap(runtime.env, exportTensor(frameTensor(runtime)), &capsule) != napi_ok) {
      throw Napi::Error::New(runtime.env);
    }
    return Napi::Value(runtime.env, capsule);
  });

  exports.define("fromDLPack", [](Runtime& runtime, Arguments info) {
    DLManagedTensorVersioned* managed = nk_dlpack_take(runtime.env, info[0]);
    if (!managed) {
      throw Failure("INVALID_ARGUMENT", "Expected a DLPack capsule that has not been consumed yet.");
    }
    return toJavaScript(runtime, importTensor(runtime, managed));
  });
}

}  // namespace nk

// The stable interface's functions on tensors.
#include <algorithm>
#include <cstring>

#include "host_operations.h"
#include "line_operations.h"
#include "shim.h"

namespace nk::torch {

namespace {

template <class Result, class Read>
Status query(TensorHandle tensor, Result* result, Read read) {
  return attempt([&] { *result = read(viewOf(tensor)); });
}

template <class Make>
Status produce(TensorHandle* result, Make make) {
  return attempt([&] { *result = newHandle(make()); });
}

Sizes sizes(const int64_t* values, int64_t count) { return {values, static_cast<size_t>(count)}; }

template <class T>
std::optional<T> optionalOf(const T* value) {
  return value ? std::optional(*value) : std::nullopt;
}

// Pinning is a hint about speed, and is not passed on.
TensorOptions optionsOf(const int32_t* dtype, const int32_t* layout, const int32_t* deviceType,
                        int32_t index) {
  return {optionalOf(dtype), optionalOf(layout), deviceType ? &deviceFor(*deviceType, index) : nullptr};
}

TensorView borrowBlob(void* data, Sizes shape, const int64_t* strides, int64_t offset, int32_t dtype,
                      Device& device, int32_t layout, std::function<void()> release) {
  if (layout != kStrided) refuse("a sparse tensor");
  TensorView tensor = withShape({}, shape);
  std::copy_n(strides, tensor.ndim, tensor.strides);
  tensor.dtype = fromScalarType(dtype);
  tensor.byteOffset = offset * (tensor.dtype.bits / 8);
  tensor.storage = device.borrow(data, std::move(release));
  return tensor;
}

template <class Number>
Status readItem(TensorHandle tensor, int32_t dtype, Number* result) {
  return attempt([&] {
    const TensorView& view = viewOf(tensor);
    if (view.numel() != 1) refuse("the one value of a tensor of shape " + formatSizes(shapeOf(view)));
    std::memcpy(result, convert(view, {dtype, {}, &deviceFor(kCpuType, -1)}, {}, false).data(),
                sizeof(Number));
  });
}

}  // namespace

const TensorView& viewOf(TensorHandle tensor) {
  if (!tensor || !tensor->view.storage) refuse("the contents of an undefined tensor");
  return tensor->view;
}

// Handles

NK_SHIM Status aoti_torch_new_uninitialized_tensor(TensorHandle* result) {
  return produce(result, [] { return TensorView{}; });
}

NK_SHIM Status aoti_torch_new_tensor_handle(TensorHandle tensor, TensorHandle* result) {
  return produce(result, [&] { return tensor->view; });
}

NK_SHIM Status aoti_torch_delete_tensor_object(TensorHandle tensor) {
  return attempt([&] { delete tensor; });
}

// Properties

NK_SHIM Status aoti_torch_is_defined(TensorHandle tensor, bool* result) {
  return attempt([&] { *result = tensor->view.storage != nullptr; });
}

NK_SHIM Status torch_has_storage(TensorHandle tensor, bool* result) {
  return aoti_torch_is_defined(tensor, result);
}

NK_SHIM Status aoti_torch_get_data_ptr(TensorHandle tensor, void** result) {
  // Kernels take a null pointer to mean "no elements".
  return query(tensor, result, [](const TensorView& view) { return view.numel() ? view.data() : nullptr; });
}

NK_SHIM Status torch_get_mutable_data_ptr(TensorHandle tensor, void** result) {
  return aoti_torch_get_data_ptr(tensor, result);
}

NK_SHIM Status torch_get_const_data_ptr(TensorHandle tensor, const void** result) {
  return aoti_torch_get_data_ptr(tensor, const_cast<void**>(result));
}

NK_SHIM Status aoti_torch_get_dim(TensorHandle tensor, int64_t* result) {
  return query(tensor, result, [](const TensorView& view) { return view.ndim; });
}

NK_SHIM Status aoti_torch_get_numel(TensorHandle tensor, int64_t* result) {
  return attempt([&] { *result = tensor->view.storage ? tensor->view.numel() : 0; });
}

NK_SHIM Status aoti_torch_get_sizes(TensorHandle tensor, int64_t** result) {
  return query(tensor, result, [&](const TensorView&) { return tensor->view.shape; });
}

NK_SHIM Status aoti_torch_get_strides(TensorHandle tensor, int64_t** result) {
  return query(tensor, result, [&](const TensorView&) { return tensor->view.strides; });
}

NK_SHIM Status aoti_torch_get_size(TensorHandle tensor, int64_t at, int64_t* result) {
  return query(tensor, result,
               [&](const TensorView& view) { return view.shape[wrapDimension(at, view.ndim)]; });
}

NK_SHIM Status aoti_torch_get_stride(TensorHandle tensor, int64_t at, int64_t* result) {
  return query(tensor, result,
               [&](const TensorView& view) { return view.strides[wrapDimension(at, view.ndim)]; });
}

NK_SHIM Status aoti_torch_get_storage_offset(TensorHandle tensor, int64_t* result) {
  return query(tensor, result,
               [](const TensorView& view) { return view.byteOffset / (view.dtype.bits / 8); });
}

// In bytes. Borrowed memory has no recorded size, so it counts as far as the tensor reaches.
NK_SHIM Status aoti_torch_get_storage_size(TensorHandle tensor, int64_t* result) {
  return query(tensor, result, [](const TensorView& view) {
    int64_t span = spanOf(shapeOf(view), sizes(view.strides, view.ndim));
    return std::max<int64_t>(view.storage->requestedBytes, view.byteOffset + span * (view.dtype.bits / 8));
  });
}

NK_SHIM Status aoti_torch_get_dtype(TensorHandle tensor, int32_t* result) {
  return query(tensor, result, [](const TensorView& view) { return toScalarType(view.dtype); });
}

NK_SHIM Status aoti_torch_get_device_type(TensorHandle tensor, int32_t* result) {
  return query(tensor, result,
               [](const TensorView& view) { return view.storage->device.isCuda() ? kCudaType : kCpuType; });
}

NK_SHIM Status aoti_torch_get_device_index(TensorHandle tensor, int32_t* result) {
  return query(tensor, result, [](const TensorView& view) { return view.storage->device.ordinal; });
}

NK_SHIM Status aoti_torch_get_layout(TensorHandle, int32_t* result) {
  return attempt([&] { *result = kStrided; });
}

NK_SHIM Status aoti_torch_is_contiguous(TensorHandle tensor, bool* result) {
  return query(tensor, result, [](const TensorView& view) { return view.isContiguous(); });
}

// There is no autograd here, and no lazy conjugation or negation.

NK_SHIM Status torch_set_requires_grad(TensorHandle, bool) { return 0; }

NK_SHIM Status torch_is_conj(TensorHandle, bool* result) {
  return attempt([&] { *result = false; });
}

NK_SHIM Status torch_is_neg(TensorHandle tensor, bool* result) { return torch_is_conj(tensor, result); }

// The value of a tensor that has one element

#define NK_ITEM(name, Number)                                                  \
  NK_SHIM Status aoti_torch_item_##name(TensorHandle tensor, Number* result) { \
    return readItem(tensor, kScalarTypes.numberOf(#name), result);             \
  }
NK_ITEM(bool, bool)
NK_ITEM(int8, int8_t)
NK_ITEM(int16, int16_t)
NK_ITEM(int32, int32_t)
NK_ITEM(int64, int64_t)
NK_ITEM(uint8, uint8_t)
NK_ITEM(uint16, uint16_t)
NK_ITEM(uint32, uint32_t)
NK_ITEM(uint64, uint64_t)
NK_ITEM(float32, float)
NK_ITEM(float64, double)

// New tensors

NK_SHIM Status aoti_torch_aten_new_empty(TensorHandle model, const int64_t* shape, int64_t rank,
                                         int32_t* dtype, int32_t* layout, int32_t* device, int32_t index,
                                         int32_t*, TensorHandle* result) {
  return produce(result, [&] {
    return empty(sizes(shape, rank), optionsOf(dtype, layout, device, index), &viewOf(model));
  });
}

NK_SHIM Status aoti_torch_aten_new_zeros(TensorHandle model, const int64_t* shape, int64_t rank,
                                         int32_t* dtype, int32_t* layout, int32_t* device, int32_t index,
                                         int32_t*, TensorHandle* result) {
  return produce(result, [&] {
    return filled(empty(sizes(shape, rank), optionsOf(dtype, layout, device, index), &viewOf(model)), 0);
  });
}

NK_SHIM Status aoti_torch_aten_full(const int64_t* shape, int64_t rank, double value, int32_t* dtype,
                                    int32_t* layout, int32_t* device, int32_t index, int32_t*,
                                    TensorHandle* result) {
  return produce(result, [&] {
    return filled(empty(sizes(shape, rank), optionsOf(dtype, layout, device, index)), value);
  });
}

NK_SHIM Status aoti_torch_aten_empty_strided(const int64_t* shape, int64_t rank, const int64_t* strides,
                                             int64_t strideCount, int32_t* dtype, int32_t* layout,
                                             int32_t* device, int32_t index, int32_t*, TensorHandle* result) {
  return produce(result, [&] {
    return emptyStrided(sizes(shape, rank), sizes(strides, strideCount),
                        optionsOf(dtype, layout, device, index));
  });
}

NK_SHIM Status aoti_torch_empty_strided(int64_t rank, const int64_t* shape, const int64_t* strides,
                                        int32_t dtype, int32_t device, int32_t index, TensorHandle* result) {
  return aoti_torch_aten_empty_strided(shape, rank, strides, rank, &dtype, nullptr, &device, index, nullptr,
                                       result);
}

NK_SHIM Status torch_from_blob(void* data, int64_t rank, const int64_t* shape, const int64_t* strides,
                               int64_t offset, int32_t dtype, int32_t device, int32_t index,
                               TensorHandle* result, int32_t layout, const uint8_t*, int64_t,
                               void (*deleter)(void* data, void* context), void* context) {
  return produce(result, [&] {
    return borrowBlob(data, sizes(shape, rank), strides, offset, dtype, deviceFor(device, index), layout,
                      [=] {
                        if (deleter) deleter(data, context);
                      });
  });
}

NK_SHIM Status aoti_torch_create_tensor_from_blob_v2(void* data, int64_t rank, const int64_t* shape,
                                                     const int64_t* strides, int64_t offset, int32_t dtype,
                                                     int32_t device, int32_t index, TensorHandle* result,
                                                     int32_t layout, const uint8_t*, int64_t) {
  return torch_from_blob(data, rank, shape, strides, offset, dtype, device, index, result, layout, nullptr, 0,
                         nullptr, nullptr);
}

NK_SHIM Status aoti_torch_create_tensor_from_blob(void* data, int64_t rank, const int64_t* shape,
                                                  const int64_t* strides, int64_t offset, int32_t dtype,
                                                  int32_t device, int32_t index, TensorHandle* result) {
  return aoti_torch_create_tensor_from_blob_v2(data, rank, shape, strides, offset, dtype, device, index,
                                               result, kStrided, nullptr, 0);
}

NK_SHIM Status aoti_torch_clone(TensorHandle tensor, TensorHandle* result) {
  return produce(result, [&] { return convert(viewOf(tensor), {}, {}, true); });
}

NK_SHIM Status aoti_torch_aten_pad(TensorHandle tensor, const int64_t* amounts, int64_t count,
                                   const char* mode, double* value, TensorHandle* result) {
  return produce(result, [&] {
    if (std::string_view(mode) != "constant") refuse(std::string(mode) + " padding, which needs libtorch");
    return pad(viewOf(tensor), sizes(amounts, count), value ? *value : 0);
  });
}

NK_SHIM Status aoti_torch_aten_amax(TensorHandle tensor, const int64_t* dimensions, int64_t count,
                                    int32_t keep, TensorHandle* result) {
  return produce(result, [&] { return amax(viewOf(tensor), sizes(dimensions, count), keep); });
}

NK_SHIM Status aoti_torch_aten_subtract_Tensor(TensorHandle left, TensorHandle right, double alpha,
                                               TensorHandle* result) {
  return produce(result, [&] { return subtract(viewOf(left), viewOf(right), alpha); });
}

// Views

NK_SHIM Status aoti_torch_aten_narrow(TensorHandle tensor, int64_t dimension, int64_t start, int64_t length,
                                      TensorHandle* result) {
  return produce(result, [&] { return narrow(viewOf(tensor), dimension, start, length); });
}

NK_SHIM Status aoti_torch_aten_slice_Tensor(TensorHandle tensor, int64_t dimension, int64_t* start,
                                            int64_t* end, int64_t step, TensorHandle* result) {
  return produce(result,
                 [&] { return slice(viewOf(tensor), dimension, optionalOf(start), optionalOf(end), step); });
}

NK_SHIM Status aoti_torch_aten_expand(TensorHandle tensor, const int64_t* shape, int64_t rank, int32_t,
                                      TensorHandle* result) {
  return produce(result, [&] { return expand(viewOf(tensor), sizes(shape, rank)); });
}

// Writes

NK_SHIM Status aoti_torch_aten_fill__Scalar(TensorHandle tensor, double value) {
  return attempt([&] { filled(viewOf(tensor), value); });
}

NK_SHIM Status aoti_torch_zero_(TensorHandle tensor) { return aoti_torch_aten_fill__Scalar(tensor, 0); }

NK_SHIM Status aoti_torch_copy_(TensorHandle target, TensorHandle source, int32_t) {
  return attempt([&] { copyInto(viewOf(target), viewOf(source)); });
}

}  // namespace nk::torch

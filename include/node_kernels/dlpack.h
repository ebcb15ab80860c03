/*
 * Exchange tensors with node-kernels from another addon, without a copy. C99 or C++; Node-API 8 and
 * DLPack 1. There is nothing to link against.
 *
 * A capsule is a JavaScript object that owns one DLManagedTensorVersioned until someone takes it.
 * `tensor.toDLPack()` makes one for nk_dlpack_take; `Tensor.fromDLPack(capsule)` accepts one made by
 * nk_dlpack_wrap.
 *
 * CUDA memory belongs to the device's primary context, and changes hands on the stream that is current in
 * JavaScript at that moment (`Stream.current(device).handle`). Enqueue your work on that stream, or order
 * your own stream with it, both before you hand a tensor over and before you delete one.
 */
#ifndef NODE_KERNELS_DLPACK_H_
#define NODE_KERNELS_DLPACK_H_

#include <dlpack/dlpack.h>
#include <node_api.h>

static const napi_type_tag nk_dlpack_tag = {0x6e6f64652d6b6572ULL, 0x646c7061636b0001ULL};

/* Gives a tensor back to its producer. For one of node-kernels, any thread may call this. */
static inline void nk_dlpack_delete(DLManagedTensorVersioned* tensor) {
  if (tensor->deleter) tensor->deleter(tensor);
}

static inline void nk_dlpack_finalize(napi_env env, void* tensor, void* hint) {
  (void)env;
  (void)hint;
  nk_dlpack_delete((DLManagedTensorVersioned*)tensor);
}

/* Makes a capsule. Takes ownership of `tensor`, also on failure. */
static inline napi_status nk_dlpack_wrap(napi_env env, DLManagedTensorVersioned* tensor,
                                         napi_value* capsule) {
  napi_status status = napi_create_object(env, capsule);
  if (status == napi_ok) status = napi_type_tag_object(env, *capsule, &nk_dlpack_tag);
  if (status == napi_ok) status = napi_wrap(env, *capsule, tensor, nk_dlpack_finalize, NULL, NULL);
  if (status != napi_ok) nk_dlpack_delete(tensor);
  return status;
}

/* Takes the tensor out of a capsule; call nk_dlpack_delete when done with it.
 * Returns NULL if `value` is no capsule, or an empty one. */
static inline DLManagedTensorVersioned* nk_dlpack_take(napi_env env, napi_value value) {
  napi_valuetype type;
  bool tagged = false;
  void* tensor = NULL;
  if (napi_typeof(env, value, &type) != napi_ok || type != napi_object) return NULL;
  if (napi_check_object_type_tag(env, value, &nk_dlpack_tag, &tagged) != napi_ok || !tagged) return NULL;
  if (napi_remove_wrap(env, value, &tensor) != napi_ok) return NULL;
  return (DLManagedTensorVersioned*)tensor;
}

#endif /* NODE_KERNELS_DLPACK_H_ */

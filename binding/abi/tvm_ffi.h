// The tvm-ffi adapter.
#pragma once

#include <tvm/ffi/c_api.h>

#include "call/call.h"

namespace nk::tvm_ffi {

// Opens libtvm_ffi.so, which must precede any library that needs it.
void openRuntime(const std::string& path);
TVMFFISafeCallType findFunction(const std::string& library, const std::string& name);
// Lending passes tensors as views, which is quicker but does not suit parameters of type ffi::Tensor.
void invoke(TVMFFISafeCallType function, const Call& call, Value& result, bool lendTensors);

void define(Exports& exports);

}  // namespace nk::tvm_ffi

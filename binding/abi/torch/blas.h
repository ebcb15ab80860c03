// cuBLAS handles for the kernels that call cuBLAS themselves. The addon does not link it: the loader opens it
// for a kernel whose imports reach it.
#pragma once

namespace nk::torch {

// This thread's handle for the current GPU, which is `device`, set to enqueue on `stream`.
void* blasHandle(int device, void* stream);

}  // namespace nk::torch

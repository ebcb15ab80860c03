// The CUDA driver, opened at run time so that the addon loads on any machine.
#pragma once

#include <cuda.h>

// Each function with the suffix of the exported symbol, which fixes its ABI whatever cuda.h is used.
#define NK_DRIVER_FUNCTIONS(X)                       \
  X(cuInit, "")                                      \
  X(cuDriverGetVersion, "")                          \
  X(cuGetErrorName, "")                              \
  X(cuGetErrorString, "")                            \
  X(cuDeviceGetCount, "")                            \
  X(cuDeviceGet, "")                                 \
  X(cuDeviceGetName, "")                             \
  X(cuDeviceGetAttribute, "")                        \
  X(cuDeviceTotalMem, "_v2")                         \
  X(cuDevicePrimaryCtxRetain, "")                    \
  X(cuCtxGetCurrent, "")                             \
  X(cuCtxSetCurrent, "")                             \
  X(cuMemGetInfo, "_v2")                             \
  X(cuMemAlloc, "_v2")                               \
  X(cuMemFree, "_v2")                                \
  X(cuMemHostAlloc, "")                              \
  X(cuMemFreeHost, "")                               \
  X(cuMemcpyAsync, "")                               \
  X(cuMemcpyHtoDAsync, "_v2")                        \
  X(cuMemcpyDtoHAsync, "_v2")                        \
  X(cuMemsetD8Async, "")                             \
  X(cuStreamCreate, "")                              \
  X(cuStreamDestroy, "_v2")                          \
  X(cuStreamQuery, "")                               \
  X(cuStreamSynchronize, "")                         \
  X(cuStreamWaitEvent, "")                           \
  X(cuStreamBeginCapture, "_v2")                     \
  X(cuStreamEndCapture, "")                          \
  X(cuStreamIsCapturing, "")                         \
  X(cuEventCreate, "")                               \
  X(cuEventDestroy, "_v2")                           \
  X(cuEventRecord, "")                               \
  X(cuEventQuery, "")                                \
  X(cuEventSynchronize, "")                          \
  X(cuEventElapsedTime, "")                          \
  X(cuModuleLoadDataEx, "")                          \
  X(cuModuleGetFunction, "")                         \
  X(cuModuleGetFunctionCount, "")                    \
  X(cuModuleEnumerateFunctions, "")                  \
  X(cuFuncGetName, "")                               \
  X(cuFuncGetParamInfo, "")                          \
  X(cuFuncGetAttribute, "")                          \
  X(cuFuncSetAttribute, "")                          \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "") \
  X(cuLaunchKernelEx, "")                            \
  X(cuTensorMapEncodeTiled, "")                      \
  X(cuGraphInstantiateWithFlags, "")                 \
  X(cuGraphGetNodes, "")                             \
  X(cuGraphLaunch, "")                               \
  X(cuGraphDestroy, "")                              \
  X(cuGraphExecDestroy, "")

namespace nk {

struct Driver {
#define NK_DECLARE(name, suffix) decltype(&::name) name;
  NK_DRIVER_FUNCTIONS(NK_DECLARE)
#undef NK_DECLARE
  int version = 0;  // 1000 * major + 10 * minor; 0 with no driver
  int deviceCount = 0;
};

// Valid once openDriver has returned.
extern Driver driver;

// Opens the driver once per process. No driver or no GPU leaves deviceCount at 0; any other fault throws.
void openDriver();

// Whether the error ends all further CUDA work in this process.
bool losesContext(CUresult result);

[[noreturn]] void throwDriverError(CUresult result, const char* doing);

// `doing` completes "CUDA failed while ...".
inline void check(CUresult result, const char* doing) {
  if (result != CUDA_SUCCESS) throwDriverError(result, doing);
}

}  // namespace nk

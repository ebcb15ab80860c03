#include "driver.h"

#include <mutex>
#include <string>

#include "os/failure.h"
#include "os/system.h"

namespace nk {

Driver driver;

namespace {

// Stands in for a function that an old driver lacks, so that only its callers fail.
template <class... Arguments>
CUresult unsupported(Arguments...) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

template <class... Arguments>
void bind(CUresult (*&function)(Arguments...), void* library, const char* symbol) {
  void* address = system::findSymbol(library, symbol);
  function = address ? reinterpret_cast<CUresult (*)(Arguments...)>(address) : unsupported<Arguments...>;
}

void open() {
  void* library = nullptr;
  try {
    library = system::openLibraryIfPresent(system::kDriverLibrary);
  } catch (const Failure& failure) {
    throw Failure("DRIVER_ERROR", std::string("The NVIDIA driver is installed but does not load: ") +
                                      failure.what() + ". Reinstall the driver.");
  }
  if (!library) return;
#define NK_BIND(name, suffix) bind(driver.name, library, #name suffix);
  NK_DRIVER_FUNCTIONS(NK_BIND)
#undef NK_BIND

  CUresult result = driver.cuInit(0);
  if (result == CUDA_ERROR_STUB_LIBRARY) return;  // the toolkit's link-time placeholder, not a driver
  if (result != CUDA_ERROR_NO_DEVICE) {
    check(result, "starting the driver");
    check(driver.cuDeviceGetCount(&driver.deviceCount), "counting GPUs");
  }
  driver.cuDriverGetVersion(&driver.version);
}

const char* remedy(CUresult result) {
  switch (result) {
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return " The driver's library and kernel module differ in version: reboot, or reinstall the driver.";
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return " A forward-compatibility libcuda (cuda-compat) is in use, which this GPU does not support: "
             "take it off the library path, or upgrade the driver.";
    default:
      return "";
  }
}

}  // namespace

void openDriver() {
  static std::mutex mutex;
  static bool opened = false;
  std::lock_guard lock(mutex);
  if (!opened) open();
  opened = true;
}

bool losesContext(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return true;
    default:
      return false;
  }
}

void throwDriverError(CUresult result, const char* doing) {
  const char* name = nullptr;
  const char* text = nullptr;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &text);
  std::string cause = std::string(name ? name : "error") + " (" + std::to_string(result) + ")";
  if (text) cause += std::string(": ") + text;

  if (losesContext(result)) {
    throw Failure("CONTEXT_LOST",
                  "A kernel faulted with " + cause +
                      ". The CUDA context is lost, and with it every tensor on this GPU: restart the "
                      "process. Run it under compute-sanitizer to find the kernel.");
  }
  std::string message = std::string("CUDA failed while ") + doing + ": " + cause + "." + remedy(result);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw Failure("OUT_OF_MEMORY", message);
  if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED && result <= CUDA_ERROR_CAPTURED_EVENT) {
    throw Failure("CAPTURE_FAILED", message);
  }
  throw Failure("DRIVER_ERROR", message);
}

}  // namespace nk

#include "library.h"

#include <utility>

#include "os/system.h"

namespace nk::torch {

namespace {

thread_local ActiveCall* activeCall = nullptr;

void continueOn(Stream& stream) {
  Stream& previous = stream.device.stream();
  stream.device.setStream(stream);
  stream.waitFor(previous);
}

}  // namespace

ActiveCall::ActiveCall(const Library& library, Device& device)
    : library(library), device(&device), outer_(std::exchange(activeCall, this)) {}

ActiveCall::~ActiveCall() {
  activeCall = outer_;
  for (; !replaced_.empty(); replaced_.pop_back()) {
    try {
      continueOn(*replaced_.back());
    } catch (const Failure&) {
      // Only a lost context makes this fail, and the next use of the GPU reports that.
    }
  }
}

void ActiveCall::selectStream(Stream& stream) {
  if (&stream == stream.device.currentStream()) return;
  stream.device.refuseInCapture("A kernel that switches streams");
  replaced_.push_back(stream.device.currentStream());
  continueOn(stream);
}

ActiveCall* ActiveCall::current() { return activeCall; }

void Library::load(const std::string& path, const system::RelinkPlan& plan) {
  void* handle = system::openRelinked(path, plan);
  bindFunction(getLastError_, system::findSymbol(handle, "cudaGetLastError"));
  bindFunction(getErrorString_, system::findSymbol(handle, "cudaGetErrorString"));
  try {
    collectOperators([&] { enter([&] { system::runConstructors(handle, plan); }); });
  } catch (const std::exception& exception) {
    throw Failure("LOAD_FAILED", std::string("registering its ops failed: ") + exception.what());
  }
}

void Library::call(size_t op, size_t key, const Signature& signature, const Call& call, Value& result) {
  constexpr size_t kMaxSlots = 128;
  const auto& [arguments, results] = signature;
  if (broken_) {
    throw Failure("KERNEL_FAILED",
                  "This kernel tried to end the process in an earlier call, and cannot run again.");
  }
  if (call.count != arguments.size() || std::max(call.count, results.size()) > kMaxSlots) {
    throw Failure("INVALID_ARGUMENT",
                  "An op has at most " + std::to_string(kMaxSlots) + " arguments and results.");
  }

  const SlotCodec& slots = codec();
  for (size_t i = 0; i < call.count; ++i) {
    if (slots.accepts(arguments[i].c_str(), call.arguments[i])) continue;
    throw Failure("INVALID_ARGUMENT", "Argument " + std::to_string(i + 1) + " does not fit its type in " +
                                          operators[op].schema + ".");
  }
  ActiveCall active(*this, call.device);
  Slot stack[kMaxSlots];
  for (size_t i = 0; i < call.count; ++i) stack[i] = slots.encode(arguments[i].c_str(), call.arguments[i]);
  try {
    invoke(op, key, signature, stack);
  } catch (...) {
    takeCudaError(call.device);  // or the next call would be blamed for it
    if (active.failure) throw *active.failure;
    throw;
  }

  if (results.size() == 1) {
    slots.decode(results[0].c_str(), stack[0], call, result);
  } else if (!results.empty()) {
    result.kind = Value::kList;
    result.list.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      slots.decode(results[i].c_str(), stack[i], call, result.list[i]);
  }
  // Many kernels never check their launches. One that failed would leave its output unwritten.
  if (int error = takeCudaError(call.device)) {
    throw Failure("KERNEL_FAILED", "The kernel's launch failed: " + describeCudaError(error) + ".");
  }
}

int Library::takeCudaError(const Device& device) const {
  return getLastError_ && device.isCuda() ? getLastError_() : 0;
}

std::string Library::describeCudaError(int code) const {
  std::string number = "CUDA error " + std::to_string(code);
  return getErrorString_ ? getErrorString_(code) + (" (" + number + ")") : number;
}

void Library::giveUp(const char* deed) {
  broken_ = true;
  throw Failure("KERNEL_FAILED",
                std::string("The kernel ") + deed +
                    ", perhaps after printing a reason. The process goes on, but this kernel "
                    "cannot run again in it.");
}

}  // namespace nk::torch

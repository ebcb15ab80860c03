// A loaded torch kernel, of either ABI. Libraries belong to the process, and are shared by its workers.
#pragma once

#include <atomic>
#include <optional>

#include "fatal_calls.h"
#include "os/dynamic_linker.h"
#include "slots.h"

namespace nk::torch {

struct Operator {
  // With the namespace, if the kernel gave one.
  std::string name;
  std::string overload;
  // Empty if the binary implements the op and leaves its declaration to Python.
  std::string schema;
  // The dispatch keys that have an implementation: CUDA, CPU, CompositeExplicitAutograd and so on.
  std::vector<std::string> keys;
};

// The type codes of an op's arguments and results.
struct Signature {
  std::vector<std::string> arguments, results;
};

class Library;

// The call that this thread is in, for the functions that a kernel calls back.
struct ActiveCall {
  ActiveCall(const Library& library, Device& device);
  ~ActiveCall();
  ActiveCall(const ActiveCall&) = delete;

  // Null outside a call.
  static ActiveCall* current();

  // Makes `stream` its device's current stream until the call ends, ordered after the work enqueued so far.
  void selectStream(Stream& stream);

  const Library& library;
  // Device guards change it.
  Device* device;
  // What went wrong in a callback. The kernel sees only a status code, and throws a vaguer error of its own.
  std::optional<Failure> failure;

 private:
  ActiveCall* const outer_;
  // The streams that selectStream replaced, oldest first.
  std::vector<Stream*> replaced_;
};

class Library {
 public:
  virtual ~Library() = default;

  // Opens the file and lets it register its ops.
  void load(const std::string& path, const system::RelinkPlan& plan);
  // The signature to give `call`. Throws for one that cannot be served.
  virtual Signature prepare(Signature declared) const { return declared; }
  // `key` indexes the op's dispatch keys.
  virtual void call(size_t op, size_t key, const Signature& signature, const Call& call, Value& result);
  std::string describeCudaError(int code) const;

  std::vector<Operator> operators;

 protected:
  virtual const SlotCodec& codec() const = 0;
  // Calls `construct`, and fills `operators` with what that registered.
  virtual void collectOperators(const std::function<void()>& construct) = 0;
  // Replaces the arguments on `stack` with the results. Enters the kernel through `enter` only.
  virtual void invoke(size_t op, size_t key, const Signature& signature, Slot* stack) = 0;

  template <class Body>
  void enter(Body body) {
    if (const char* deed = runContained(body)) giveUp(deed);
  }

 private:
  [[noreturn]] void giveUp(const char* deed);
  int takeCudaError(const Device& device) const;

  // From the CUDA runtime that the kernel links to, if it does.
  int (*getLastError_)() = nullptr;
  const char* (*getErrorString_)(int) = nullptr;
  std::atomic<bool> broken_ = false;
};

std::unique_ptr<Library> makeStableLibrary();
// Whether stable kernels can call some overload of an op, such as "aten::sum", without libtorch.
bool suppliesAtenOp(std::string_view name);
// `folder` holds libtorch's libraries.
std::unique_ptr<Library> makeClassicLibrary(const std::string& folder, bool cuda);

void define(Exports& exports);

}  // namespace nk::torch

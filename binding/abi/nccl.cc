// NCCL's collectives as ops. lib/distributed/nccl.ts declares these for TypeScript.
#include <cstdlib>
#include <cstring>

#include "call/call.h"
#include "communicator.h"
#include "module.h"
#include "os/system.h"

namespace nk {

namespace {

// The collectives that only move data treat it as bytes.
constexpr int kBytes = 0;

// One call. lib/distributed/group.ts gives the order of its arguments.
struct Collective {
  const TensorView& tensor(int index) const { return call.arguments[index].tensor; }
  int integer(int index) const { return static_cast<int>(call.arguments[index].integer); }

  const Call& call;
  const Nccl& nccl;
  Nccl::Comm comm;
  CUstream stream;
};

Napi::Object collectivesOf(Runtime& runtime, std::shared_ptr<Communicator> communicator) {
  Napi::Object ops = Napi::Object::New(runtime.env);
  auto define = [&](const char* name, int (*launch)(const Collective&)) {
    ops.Set(name, makeCallable(runtime, [=](const Call& call, Value&) {
              communicator->enqueue(call.device, [&](Nccl::Comm comm, CUstream stream) {
                return launch({call, communicator->nccl, comm, stream});
              });
            }));
  };
  define("allReduce", [](const Collective& c) {
    const TensorView &out = c.tensor(0), &x = c.tensor(1);
    return c.nccl.AllReduce(x.data(), out.data(), out.numel(), c.integer(2), c.integer(3), c.comm, c.stream);
  });
  define("reduceScatter", [](const Collective& c) {
    const TensorView &out = c.tensor(0), &x = c.tensor(1);
    return c.nccl.ReduceScatter(x.data(), out.data(), out.numel(), c.integer(2), c.integer(3), c.comm,
                                c.stream);
  });
  define("allGather", [](const Collective& c) {
    const TensorView &out = c.tensor(0), &x = c.tensor(1);
    return c.nccl.AllGather(x.data(), out.data(), x.bytes(), kBytes, c.comm, c.stream);
  });
  define("broadcast", [](const Collective& c) {
    const TensorView& x = c.tensor(0);
    return c.nccl.Broadcast(x.data(), x.data(), x.bytes(), kBytes, c.integer(1), c.comm, c.stream);
  });
  define("send", [](const Collective& c) {
    return c.nccl.Send(c.tensor(0).data(), c.tensor(0).bytes(), kBytes, c.integer(1), c.comm, c.stream);
  });
  define("receive", [](const Collective& c) {
    return c.nccl.Recv(c.tensor(0).data(), c.tensor(0).bytes(), kBytes, c.integer(1), c.comm, c.stream);
  });
  return ops;
}

Nccl ncclAt(Napi::Value library) { return Nccl(system::openLibraryKeepingSignals(textOf(library))); }

}  // namespace

void defineNccl(Exports& exports) {
  exports.define("defaultNcclInterface", [](Runtime&, Arguments info) {
    constexpr const char* kVariable = "NCCL_SOCKET_IFNAME";
    const char* chosen = std::getenv(kVariable);
    if (!chosen || !*chosen) system::setVariable(kVariable, textOf(info[0]));
  });

  exports.define("ncclUniqueId", [](Runtime& runtime, Arguments info) {
    const Nccl nccl = ncclAt(info[0]);
    Nccl::UniqueId id;
    if (int result = nccl.GetUniqueId(&id)) throw nccl.failureOf(result);
    return Napi::Buffer<char>::Copy(runtime.env, id.bytes, sizeof id);
  });

  exports.define("joinNccl", [](Runtime& runtime, Arguments info) {
    Device& device = deviceOf(runtime, info[1]);
    const auto bytes = info[2].As<Napi::Uint8Array>();
    Nccl::UniqueId id;
    if (bytes.ByteLength() != sizeof id)
      throw Failure("GROUP_FAILED", "Rank 0 sent something other than an NCCL id.");
    std::memcpy(id.bytes, bytes.Data(), sizeof id);
    auto communicator =
        std::make_shared<Communicator>(ncclAt(info[0]), std::chrono::milliseconds(integerOf(info[5])));
    communicator->join(device, id, integerOf(info[3]), integerOf(info[4]));

    Exports methods{runtime, Napi::Object::New(runtime.env)};
    methods.object.Set("collectives", collectivesOf(runtime, communicator));
    methods.define("hasJoined", [=](Runtime&, Arguments) { return communicator->hasJoined(); });
    methods.define("abort", [=](Runtime&, Arguments info) { communicator->abort(textOf(info[0])); });
    methods.define("close", [=, &device](Runtime&, Arguments) {
      device.activate();
      communicator->close();
      return communicator->finishClosing(device);
    });
    return methods.object;
  });
}

}  // namespace nk

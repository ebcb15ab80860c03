// Shares tensors between the threads of a process. `share` files a tensor under a ticket, which is a number
// and so can go in a message, and `takeShared` turns the ticket into a tensor of the thread that calls it.
//
// That tensor's storage borrows the memory, so it lets go only once its own thread's work is done. The
// owner's storage is then dropped on the owner's thread, or on any thread if that one has ended.
#include <mutex>
#include <random>
#include <unordered_map>

#include "addon.h"
#include "call/call.h"

namespace nk {

namespace {

struct Offer {
  // Has no storage, since a storage belongs to one thread.
  TensorView view;
  int device;
  void* data;
  // What the tensor keeps alive, which counts towards the taker's next garbage collection.
  size_t bytes;
  std::shared_ptr<SharedOrder> order;
  std::shared_ptr<void> lender;
};

class Offers {
 public:
  int64_t add(Offer offer) {
    std::lock_guard lock(mutex_);
    offers_.emplace(++lastTicket_, std::move(offer));
    return lastTicket_;
  }

  Offer take(int64_t ticket) {
    std::lock_guard lock(mutex_);
    if (auto entry = offers_.extract(ticket)) return std::move(entry.mapped());
    throw Failure(
        "DISPOSED",
        "This shared tensor has been taken already, or comes from another process. Call share() once "
        "for each Tensor.fromShared.");
  }

 private:
  std::mutex mutex_;
  std::unordered_map<int64_t, Offer> offers_;
  // A random start keeps a ticket of another process from naming a tensor of this one.
  int64_t lastTicket_ = int64_t{std::random_device{}()} << 20;
};

// Never destroyed: other threads may still be running when the process exits.
Offers& offers() {
  static Offers& all = *new Offers;
  return all;
}

// The caller has ordered the current stream after every use of the storage.
std::shared_ptr<SharedOrder> sharedOrderOf(Storage& storage) {
  if (storage.parent) return sharedOrderOf(*storage.parent);
  if (!storage.sharedOrder && storage.device.isCuda()) {
    storage.sharedOrder = std::make_shared<SharedOrder>(storage.device.stream());
  }
  return storage.sharedOrder;
}

}  // namespace

void defineSharing(Exports& exports) {
  exports.define("share", [](Runtime& runtime, Arguments) {
    // A thread that only makes and shares tensors must get their memory back too.
    runtime.reap();
    TensorView view = frameTensor(runtime);
    const std::shared_ptr<Storage> storage = std::move(view.storage);
    storage->device.refuseInCapture("Sharing a tensor");
    // A tensor that is passed on refers to the owner itself, so no chain of lenders builds up.
    std::shared_ptr<void> lender = storage->lender;
    if (!lender) lender.reset(new Held{runtime.shared_from_this(), storage});
    // Borrowed storages do not know their size, and an expanded view would overstate it.
    const size_t bytes = storage->bytes > 0 || !view.isContiguous() ? storage->bytes : view.bytes();
    return offers().add(
        {view, storage->device.ordinal, storage->data, bytes, sharedOrderOf(*storage), lender});
  });

  exports.define("takeShared", [](Runtime& runtime, Arguments info) {
    if (runtime.capturing) runtime.capturing->refuseInCapture("Taking a shared tensor");
    auto [view, ordinal, data, bytes, order, lender] = offers().take(integerOf(info[0]));
    Device& device = runtime.device(ordinal);
    device.activate();
    runtime.reap();
    view.storage = device.adopt(data, bytes, [lender = lender] {});
    view.storage->sharedOrder = order;
    view.storage->lender = lender;
    return toJavaScript(runtime, view);
  });
}

}  // namespace nk

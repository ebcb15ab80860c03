#include "mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "addon.h"

namespace nk {

Mailbox::Mailbox(Device& device, size_t words)
    : stream(device.stream()), memory(std::make_shared<PinnedMemory>(words * sizeof(int32_t))) {
  std::memset(memory->data, 0, memory->bytes);
  device.mailboxes.all_.push_back(this);
}

Mailbox::~Mailbox() { std::erase(stream.device.mailboxes.all_, this); }

std::atomic_ref<int32_t> Mailbox::word(size_t index) const {
  if (index >= memory->bytes / sizeof(int32_t)) {
    throw Failure("INVALID_ARGUMENT", "The mailbox has no word " + std::to_string(index) + ".");
  }
  return std::atomic_ref(reinterpret_cast<int32_t*>(memory->data)[index]);
}

void Mailbox::request(int32_t value) const {
  int32_t none = 0;
  word(0).compare_exchange_strong(none, value);
}

bool Mailboxes::hasMailbox(const Stream& stream) const {
  return std::ranges::any_of(all_, [&](const Mailbox* mailbox) { return &mailbox->stream == &stream; });
}

void Mailboxes::yieldToOthers(Mailbox& mailbox, int32_t request) {
  for (const auto& stream : device_.streams) {
    if (!hasMailbox(*stream) && driver.cuStreamQuery(stream->handle) == CUDA_ERROR_NOT_READY) {
      return mailbox.request(request);
    }
  }
  mailbox.yieldRequest = request;
  anyYields_ = true;
}

void Mailboxes::yieldToCurrentStream() {
  if (hasMailbox(device_.stream())) return;
  for (Mailbox* mailbox : all_) mailbox->request(std::exchange(mailbox->yieldRequest, 0));
  anyYields_ = false;
}

// JavaScript reaches the words through calls, because Electron forbids an ArrayBuffer over native memory.
void defineMailboxes(Exports& exports) {
  exports.define("createMailbox", [](Runtime& runtime, Arguments info) {
    Device& device = deviceOf(runtime, info[1]);
    auto mailbox = std::make_shared<Mailbox>(device, integerOf(info[2]));
    runtime.slot(integerOf(info[0])) = device.borrow(mailbox->memory->data, [memory = mailbox->memory] {});
    return makeHandle(runtime, mailbox);
  });

  exports.define("resetMailbox", [](Runtime&, Arguments info) {
    Mailbox& mailbox = fromHandle<Mailbox>(info[0]);
    auto* words = reinterpret_cast<int32_t*>(mailbox.memory->data);
    std::fill(words + 1, words + mailbox.memory->bytes / sizeof *words, integerOf(info[1]));
    mailbox.yieldRequest = 0;
    mailbox.word(0).store(0);
  });

  exports.define("readMailbox", [](Runtime&, Arguments info) {
    return fromHandle<Mailbox>(info[0]).word(integerOf(info[1])).load();
  });

  exports.define("sendRequest", [](Runtime&, Arguments info) {
    Mailbox& mailbox = fromHandle<Mailbox>(info[0]);
    int32_t request = integerOf(info[1]);
    info[2].ToBoolean() ? mailbox.word(0).store(request) : mailbox.request(request);
  });

  exports.define("yieldToOthers", [](Runtime&, Arguments info) {
    Mailbox& mailbox = fromHandle<Mailbox>(info[0]);
    mailbox.stream.device.activate();
    mailbox.stream.device.mailboxes.yieldToOthers(mailbox, integerOf(info[1]));
  });
}

}  // namespace nk

#include "mailbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device.h"
#include "os/failure.h"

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
}  // namespace nk

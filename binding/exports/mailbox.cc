#include <algorithm>

#include "addon.h"

namespace nk {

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

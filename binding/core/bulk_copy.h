// Large copies, split over threads: one core cannot feed PCIe, nor fault in fresh pages fast enough.
// These block, may run on any thread, and ignore streams: no other work may be using the memory.
#pragma once

#include <functional>

#include "device.h"
#include "parallel.h"

namespace nk {

// Writes the bytes [offset, offset + count) of the data to `chunk`. Called from several threads at once.
using Producer = std::function<void(char* chunk, size_t offset, size_t count)>;

void bulkWrite(const Device& device, char* target, size_t bytes, const Producer& produce);
// Returns the number of bytes read, which is less than `bytes` only if the deadline has passed.
size_t bulkRead(const Device& device, const char* source, size_t bytes, char* host,
                Deadline deadline = Deadline::max());

}  // namespace nk

// The parts of the addon that have nothing but exports. lib/runtime/native/binding.ts declares them for
// TypeScript.
#pragma once

#include "call/exports.h"

namespace nk {

void defineCuda(Exports& exports);
void defineForwarding(Exports& exports);
void defineMailboxes(Exports& exports);
void defineMemory(Exports& exports);
void defineSharing(Exports& exports);
void defineTransfers(Exports& exports);

}  // namespace nk

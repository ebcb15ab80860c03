// The decode megakernel: one persistent launch runs the whole model for many tokens, with one block on each
// multiprocessor.
//
// Reading the weights is nearly all of the work, and which weights a block needs never depends on the data.
// So producer ("writer") warps stream them into a ring buffer in shared memory, running ahead across
// stages, layers and tokens. Eight consumer ("worker") warps wait for their input from the other blocks
// (exchange.cuh), and then multiply weights that are already on chip. The ring of an H100 holds 8 us of the
// stream, and memory stays busy through any shorter wait.
//
// The kernel has no memory of its own for the model. A stage table (table.h) points it at the general
// executor's row-major weights, KV pages and recurrent slots, so a sequence moves between the two with no
// copy.
//
// A second instantiation verifies a draft for speculative decoding, four tokens to a step. The launch ends at
// the first rejected draft token, so the producer still knows every position in advance. Each token's
// arithmetic is that of a one-token step, in the same order, and this file is compiled with -fmad=false so
// that the compiler cannot fuse multiply-adds differently in the two.
#include "steps.cuh"

namespace nk::megakernel {

NK_16_BIT_KERNELS(decode, __launch_bounds__(kDecodeThreads, 1), decode_steps, 1)
NK_16_BIT_KERNELS(decode, __launch_bounds__(kDecodeThreads, 1), decode_steps, 4)
static_assert(kVerifyTokens == 4);

}  // namespace nk::megakernel

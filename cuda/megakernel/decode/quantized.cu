// The decode kernel of decode.cu, for models with quantised matrices or a mixture of experts.
#define NK_QUANTIZED_DECODE
#include "steps.cuh"

namespace nk::megakernel {

NK_16_BIT_KERNELS(decode_quantized, __launch_bounds__(kDecodeThreads, 1), decode_steps, 1)
NK_16_BIT_KERNELS(decode_quantized, __launch_bounds__(kDecodeThreads, 1), decode_steps, 4)

}  // namespace nk::megakernel

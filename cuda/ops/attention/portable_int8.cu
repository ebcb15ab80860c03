// The portable kernel, for prompts over an 8-bit KV cache.
#include "portable.cuh"

namespace nk::attention {
namespace {

template <typename T, int Size>
__device__ __forceinline__ void attend(const Params& p) {
  attend_portably<T, Size, portable_tile_rows(Size), portable_step_keys(kArchitecture, Size), true>(
      p, [](const Tile&, const Step&, int, auto&) {});
}

}  // namespace

NK_16_BIT_KERNELS(portable_int8_attention, __launch_bounds__(kPortableThreads, 2), attend, 64)
NK_16_BIT_KERNELS(portable_int8_attention, __launch_bounds__(kPortableThreads, 2), attend, 128)
NK_16_BIT_KERNELS(portable_int8_attention, __launch_bounds__(kPortableThreads, 2), attend, 256)

}  // namespace nk::attention

// The limits of GPUs that the tests may not have. Each runs the portable device code, compiled as PTX.
const KiB = 1024;
const profile = (flavour, multiprocessors, blockKiB, multiprocessorKiB, l2KiB) => ({
  flavour,
  limits: {
    multiprocessors,
    sharedMemoryPerBlock: blockKiB * KiB,
    sharedMemoryPerMultiprocessor: multiprocessorKiB * KiB,
    l2CacheBytes: l2KiB * KiB,
  },
});

export const PROFILES = {
  t4: profile("cuda13-ptx75", 40, 64, 64, 4096),
  a100: profile("cuda13-ptx", 108, 163, 164, 40960),
  rtx3090: profile("cuda13-ptx", 82, 99, 100, 6144),
  laptop: profile("cuda13-ptx", 20, 99, 100, 2048),
};

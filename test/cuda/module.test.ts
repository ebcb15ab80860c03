import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import {
  captureGraph,
  compile,
  devices,
  driverVersion,
  loadModule,
  type Module,
  Stream,
  Tensor,
} from "node-kernels";
import { beforeAll, expect, test } from "vitest";
import { ensureNvcc } from "../../lib/toolchain/tools.js";
import { describeGpu } from "../support/gpu.js";
import { scratchFolder } from "../support/hub/index.js";

const SAXPY = `
  extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* y, size_t n) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
  }`;

const SOURCE = `
  #include <cooperative_groups.h>
  #include <cuda_fp16.h>
  ${SAXPY}
  struct Triple { int a; float b; int c; };
  extern "C" __global__ void echo(double* out, signed char a, unsigned short b, int c, unsigned d, float e, double f,
                                  bool g, Triple h, __half i, const void* j) {
    double values[] = {double(a), double(b), double(c), double(d), e, f, double(g), double(h.a), h.b, double(h.c),
                       __half2float(i), double(j == nullptr)};
    for (int k = 0; k < 12; ++k) out[k] = values[k];
  }
  __global__ void wide(long long* out, long long a, unsigned long long b) { out[0] = a; out[1] = b; }
  __global__ void vector(float4* x) { x->w = 1; }
  __global__ void twin(int* x) { *x = 1; }
  __global__ void twin(float* x) { *x = 2; }
  __global__ void __launch_bounds__(64) nothing() {}
  namespace ops { template <class T> __global__ void fill(T* out, T value) { out[threadIdx.x] = value; } }
  __global__ void shape(unsigned* out) {
    unsigned values[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
    for (int k = 0; k < 6; ++k) out[k] = values[k];
  }
  __global__ void lastShared(int* out, int count) {
    extern __shared__ int words[];
    for (int i = threadIdx.x; i < count; i += blockDim.x) words[i] = i;
    __syncthreads();
    *out = words[count - 1];
  }
  __global__ void everyone(int* arrived, int* seen) {
    if (threadIdx.x == 0) atomicAdd(arrived, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) seen[blockIdx.x] = *arrived;
  }
  #if __CUDA_ARCH__ >= 900
  __global__ void rank(int* out) { out[blockIdx.x] = cooperative_groups::this_cluster().block_rank(); }
  #endif`;

const ONE = { grid: 1, block: 1 };
const floats = (...values: number[]) => Tensor.from(new Float32Array(values));
const ints = (count: number) => Tensor.zeros([count], { dtype: "int32" });
const valuesOf = async (tensor: Tensor) => [...(await tensor.toArray())];

async function fatbinOf(source: string): Promise<Buffer> {
  const cwd = await scratchFolder({ "saxpy.cu": source });
  const { path } = await ensureNvcc(Math.min(driverVersion()![0], 13));
  execFileSync(path, ["--fatbin", `-arch=sm_${devices()[0].computeCapability.join("")}`, "saxpy.cu"], {
    cwd,
  });
  return readFileSync(join(cwd, "saxpy.fatbin"));
}

describeGpu("modules", () => {
  let module: Module;
  beforeAll(async () => {
    module = await compile(SOURCE, { names: ["ops::fill<int>", "ops::fill<double>"] });
  });

  test("launch with the types that the compiler saw", async () => {
    const saxpy = module.getFunction("saxpy");
    expect(saxpy.parameters).toEqual(["float", "float const*", "float*", "unsigned long"]);
    const [x, y] = [floats(1, 2, 3), floats(10, 20, 30)];
    saxpy.launch({ grid: 2, block: 2 }, 2, x, y, 3);
    saxpy.launch({ grid: 1, block: 32 }, 1, x.slice(0, 2), y.slice(0, 1), 1);
    saxpy.launch({ grid: 0, block: 32 }, 1, x, y, 3);
    expect(await valuesOf(y)).toEqual([12, 27, 36]);
  });

  test("pass every kind of argument exactly", async () => {
    const out = Tensor.zeros([12], { dtype: "float64" });
    const triple = Int32Array.of(-7, 0x3fc00000, 9);
    const numbers = [-128, 65535, -(2 ** 31), 2 ** 32 - 1, 0.1, 0.1];
    module.getFunction("echo").launch(ONE, out, ...numbers, true, triple, Uint16Array.of(0xc000), null);
    expect(await valuesOf(out)).toEqual([...numbers.with(4, Math.fround(0.1)), 1, -7, 1.5, 9, -2, 1]);

    const pair = Tensor.zeros([2], { dtype: "int64" });
    module.getFunction("wide").launch(ONE, pair, -(2n ** 63n), 2n ** 64n - 1n);
    expect(await valuesOf(pair)).toEqual([-(2n ** 63n), -1n]);
  });

  test("find templates, namespaces and overloads", async () => {
    expect(module.functions).toEqual(expect.arrayContaining(["ops::fill<double>", "saxpy", "twin"]));
    const out = ints(2);
    module.getFunction("ops::fill<int>").launch({ grid: 1, block: 2 }, out, 5);
    module.getFunction("_Z4twinPi").launch(ONE, out);
    expect(await valuesOf(out)).toEqual([1, 5]);
    expect(() => module.getFunction("twin")).toThrow(/overloaded.*_Z4twinPi takes \(int\*\)/);
    expect(() => module.getFunction("daxpy")).toThrow(/no kernel "daxpy".*saxpy/);
  });

  test("refuse wrong arguments and settings before the launch", async () => {
    const saxpy = module.getFunction("saxpy");
    const [x, y, gone] = [floats(1, 2, 3, 4, 5), floats(0), floats(0)];
    gone.dispose();
    const cases = [
      [ONE, [1, x, y], "INVALID_ARGUMENT", /takes 4 arguments .* but got 3/],
      [ONE, [x, 1, y, 1], "INVALID_ARGUMENT", /Argument 1 of saxpy \(float\) must be a number/],
      [ONE, [1, 1, y, 1], "INVALID_ARGUMENT", /must be a Tensor or null/],
      [ONE, [1, x, y, 0.5], "INVALID_ARGUMENT", /an integer from 0/],
      [ONE, [1, x, y, -1], "INVALID_ARGUMENT", /an integer from 0/],
      [ONE, [1, ints(1), y, 1], "DTYPE_MISMATCH", /must be float32/],
      [ONE, [1, x.to("cpu"), y, 1], "DEVICE_MISMATCH", /is on cpu/],
      [ONE, [1, x.slice(0, 0, 5, 2), y, 1], "LAYOUT_MISMATCH", /not contiguous/],
      [ONE, [1, gone, y, 1], "DISPOSED", /disposed/],
      [{ grid: 1.5, block: 1 }, [1, x, y, 1], "INVALID_ARGUMENT", /grid must be/],
      [{ grid: [1, 65536], block: 1 }, [1, x, y, 1], "INVALID_ARGUMENT", /grid must be/],
      [{ grid: 1 }, [1, x, y, 1], "INVALID_ARGUMENT", /block must be/],
      [{ grid: 1, block: [64, 64] }, [1, x, y, 1], "INVALID_ARGUMENT", /at most 1024 threads/],
      [{ ...ONE, sharedMemory: 1e6 }, [1, x, y, 1], "INVALID_ARGUMENT", /sharedMemory must be/],
      [{ ...ONE, shared: 4 }, [1, x, y, 1], "INVALID_ARGUMENT", /no option "shared"/],
    ] as const;
    for (const [options, values, code, message] of cases) {
      expect(() => saxpy.launch(options, ...values)).toThrow(
        expect.objectContaining({ code, message: expect.stringMatching(message) }),
      );
    }
    expect(() => module.getFunction("vector").launch(ONE, x.slice(0, 1))).toThrow(/multiple of 16 bytes/);
    expect(() => module.getFunction("nothing").launch({ grid: 1, block: 65 })).toThrow(/at most 64 threads/);
    module.getFunction("nothing").launch(ONE);
    saxpy.launch({ ...ONE, strided: true }, 3, x.slice(0, 0, 5, 2), y, 1);
    expect(await valuesOf(y)).toEqual([3]);
  });

  test("take three dimensions, and all of the shared memory", async () => {
    const sizes = Tensor.zeros([6], { dtype: "uint32" });
    module.getFunction("shape").launch({ grid: [2, 3, 4], block: [5, 6] }, sizes);
    expect(await valuesOf(sizes)).toEqual([2, 3, 4, 5, 6, 1]);

    const last = module.getFunction("lastShared");
    const sharedMemory = devices()[0].sharedMemoryPerBlock;
    const out = ints(1);
    last.launch({ grid: 1, block: 256, sharedMemory }, out, sharedMemory / 4);
    expect(await valuesOf(out)).toEqual([sharedMemory / 4 - 1]);
  });

  test("synchronise a cooperative grid, and refuse one that cannot be resident", async () => {
    const everyone = module.getFunction("everyone");
    const grid = everyone.maxResidentBlocks({ block: 256 });
    const seen = ints(grid);
    const launch = (blocks: number) =>
      everyone.launch({ grid: blocks, block: 256, cooperative: true }, ints(1), seen);
    expect(() => launch(grid + 1)).toThrow(`at most ${grid} of these blocks`);
    launch(grid);
    expect(new Set(await valuesOf(seen))).toEqual(new Set([grid]));
  });

  test("group blocks into clusters, where the GPU has them", async () => {
    const launch = (name: string, grid: number, ...values: Tensor[]) =>
      module.getFunction(name).launch({ grid, block: 1, cluster: 4 }, ...values);
    if (devices()[0].computeCapability[0] < 9)
      return expect(() => launch("nothing", 8)).toThrow(/Clusters need/);
    const out = ints(8);
    expect(() => launch("rank", 6, out)).toThrow(/divisor of the grid/);
    launch("rank", 8, out);
    expect(await valuesOf(out)).toEqual([0, 1, 2, 3, 0, 1, 2, 3]);
  });

  test("follow streams, and replay in graphs", async () => {
    const [x, y] = [floats(1), floats(0)];
    const step = () => module.getFunction("saxpy").launch(ONE, 1, x, y, 1);
    using stream = new Stream();
    stream.run(step);
    using graph = captureGraph(step);
    graph.replay();
    graph.replay();
    expect(await valuesOf(y)).toEqual([3]);
  });

  test("load a cubin, a fatbin and PTX, with sizes checked until types are given", async () => {
    const ptx = (await compile(SAXPY, { arch: "compute_75" })).image;
    const text = `\uFEFF${Buffer.from(ptx).toString().replaceAll("\n", "\r\n")}`;
    for (const image of [module.image, await fatbinOf(SAXPY), ptx, text]) {
      const loaded = loadModule(image);
      const [x, y] = [floats(2), floats(0)];
      const untyped = loaded.getFunction("saxpy");
      expect(() => untyped.launch(ONE, 3, x, y, 1)).toThrow(/a typed array of 4 bytes/);
      expect(() => untyped.launch(ONE, Float32Array.of(3), x, y, Int32Array.of(1))).toThrow(/of 8 bytes/);
      untyped.launch(ONE, Float32Array.of(3), x, y, BigUint64Array.of(1n));
      loaded
        .getFunction("saxpy", "float a, const float* __restrict__ x, float*, size_t n")
        .launch(ONE, 3, x, y, 1);
      expect(await valuesOf(y)).toEqual([12]);
      expect(() => loaded.getFunction("saxpy", "float, float*, float*, int")).toThrow(
        /has 8 bytes in the module/,
      );
      expect(() => loaded.getFunction("saxpy", "float")).toThrow(/a list of 4 types/);
    }
  });

  test("give the driver's reason for an image that it refuses", async () => {
    const refused = (message: RegExp) =>
      expect.objectContaining({ code: "LOAD_FAILED", message: expect.stringMatching(message) });
    expect(() => loadModule(".version 8.0\n.target sm_75\nnonsense")).toThrow(refused(/line 3/));
    const foreign = await compile(SAXPY, {
      arch: devices()[0].computeCapability[0] === 8 ? "sm_90" : "sm_80",
    });
    expect(() => loadModule(foreign.image)).toThrow(refused(/NO_BINARY_FOR_GPU/));
  });

  test("outlive a worker that loaded them first", async () => {
    const source = `${SAXPY} // of a worker`;
    const script = `import("node-kernels").then(async (nk) => (await nk.compile(${JSON.stringify(source)})).getFunction("saxpy"))`;
    expect(await once(new Worker(script, { eval: true }), "exit")).toEqual([0]);
    const y = floats(1);
    (await compile(source)).getFunction("saxpy").launch(ONE, 2, floats(2), y, 1);
    expect(await valuesOf(y)).toEqual([5]);
  });
});

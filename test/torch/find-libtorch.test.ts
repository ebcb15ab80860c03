import { renameSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { findLibtorches } from "../../lib/loaders/torch/find-libtorch.js";
import { scratchFolder } from "../support/hub/index.js";

const findLibtorch = (option?: string) => findLibtorches(option).libtorch;
const wheel = (root, version, cuda) => ({
  [`${root}/lib/libtorch_cpu.so`]: "",
  [`${root}/version.py`]: `__all__ = ['__version__', 'cuda']\r\n__version__ = '${version}'\r\ncuda: Optional[str] = ${cuda}\r\nhip = '6.4'\r\n`,
});
const SITE = "lib/python3.12/site-packages/torch";

beforeEach(() => {
  for (const name of ["NODE_KERNELS_LIBTORCH", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH"])
    vi.stubEnv(name, undefined);
});
afterEach(() => vi.unstubAllEnvs());

it.each(["", "lib/python3.12/site-packages", SITE, `${SITE}/lib`])(
  "takes an environment named by its folder %j",
  async (part) => {
    const root = await scratchFolder(wheel(SITE, "2.11.0+cu130", "'13.0'"));
    expect(findLibtorch(join(root, part))).toEqual({
      folder: join(root, SITE, "lib"),
      version: [2, 11],
      cuda: [13, 0],
      cxx11Abi: true,
    });
  },
);

it("reads the version of a libtorch archive", async () => {
  const root = await scratchFolder({ "lib/libtorch_cpu.so": "", "build-version": "2.12.1+cu126\n" });
  expect(findLibtorch(root)).toMatchObject({ version: [2, 12], cuda: [12, 6] });
});

it("takes conda's libraries from where its links lead", async () => {
  const root = await scratchFolder({ ...wheel(SITE, "2.13.0", "None"), "conda-meta/history": "" });
  const [link, real] = [join(root, SITE, "lib/libtorch_cpu.so"), join(root, "lib/libtorch_cpu.so")];
  renameSync(link, real);
  symlinkSync(real, link);
  expect(findLibtorch(root).folder).toBe(join(root, "lib"));
});

it("prefers the option, then the variable, then the active environment, then the Python on PATH", async () => {
  const environment = (minor) => scratchFolder({ ...wheel(SITE, `2.${minor}.0`, "None"), "bin/python3": "" });
  vi.stubEnv("HOME", await scratchFolder());
  expect(findLibtorch()).toBeUndefined();
  vi.stubEnv("PATH", `/no/such/folder:${await environment(9)}/bin`);
  expect(findLibtorch()).toMatchObject({ version: [2, 9], cuda: undefined });
  for (const [name, minor] of Object.entries({
    CONDA_PREFIX: 10,
    VIRTUAL_ENV: 11,
    NODE_KERNELS_LIBTORCH: 12,
  })) {
    vi.stubEnv(name, await environment(minor));
    expect(findLibtorch().version).toEqual([2, minor]);
  }
  expect(findLibtorch(await environment(13)).version).toEqual([2, 13]);
});

it("refuses a folder that was named and holds no libtorch", async () => {
  vi.stubEnv("NODE_KERNELS_LIBTORCH", await scratchFolder());
  expect(() => findLibtorch()).toThrow(/NODE_KERNELS_LIBTORCH is ".*", which holds no libtorch/);
});

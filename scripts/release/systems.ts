// The systems on which the package check runs an installed package: this machine's, and Windows under wine.
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { hostPlatform } from "../../lib/base/declaration.js";
import { ensurePackages, toolchainDirectory } from "../../lib/toolchain/packages.js";
import { buildFixture } from "../../test/support/native.js";
import { stubDriver } from "../../test/support/process.js";
import { mingwProgram } from "../build/profiles.js";
import { capture, reportFetches } from "../shell.js";

type Environment = Record<string, string | undefined>;

export interface System {
  readonly platform: string;
  /** Runs Node in the consumer's folder, with nothing else on PATH, and gives what it printed. */
  run(args: string[], env?: Environment): Promise<string>;
  /** As `run`, with `test/fixtures/driver` as the NVIDIA driver. */
  runWithStubDriver(args: string[], env: Environment): Promise<string>;
  /** Compiles a C++ file into a library for the system, and gives its path. */
  buildLibrary(source: string): Promise<string>;
}

async function output(program: string, args: string[], cwd: string, env: Environment): Promise<string> {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env: { ...process.env, ...env } });
  return stdout.trim();
}

/** `node` may be a program that starts another platform's Node. Only `run` works then. */
export function thisSystem(folder: string, node = process.execPath): System {
  const bin = join(folder, "bin");
  mkdirSync(bin);
  symlinkSync(process.execPath, join(bin, "node"));
  const run: System["run"] = (args, env) => output(node, args, folder, { PATH: bin, ...env });
  return {
    platform: hostPlatform,
    run,
    runWithStubDriver: async (args, env) => run(args, await stubDriver(env)),
    buildLibrary: buildFixture,
  };
}

/** Node's own Windows build, under wine. */
export async function windowsUnderWine(folder: string): Promise<System & Disposable> {
  const platform = "win32-x64";
  const wine = { WINEPREFIX: join(folder, "wine"), WINEDEBUG: "-all", WINEDLLOVERRIDES: "mscoree,mshtml=" };
  const env = { ...process.env, ...wine, LC_ALL: "C.UTF-8" };
  capture("wine", ["winecfg", "-v", "win10"], { env, stdio: "ignore" });

  const compiler = await mingwProgram("g++");
  const buildDll = (source: string, name: string) =>
    buildFixture(source, { name, compiler, flags: ["-static", "-Wl,--export-all-symbols"] });
  // A program finds a driver that lies beside it. The other name shows that the addon does not look for node.exe.
  const node = join(await ensurePackages("node", { ...reportFetches, platform }), "node.exe");
  const nodeWithDriver = join(folder, "with-driver", "renamed.exe");
  cpSync(node, nodeWithDriver);
  cpSync(
    await buildDll("test/fixtures/driver/stub-driver.cc", "nvcuda.dll"),
    join(folder, "with-driver/nvcuda.dll"),
  );

  async function runNode(program: string, args: string[], more: Environment = {}): Promise<string> {
    // Under wine, Node cannot write to a Unix pipe.
    const script = `wine "$@" </dev/null >printed.txt 2>&1 || { cat printed.txt >&2; exit 1; }`;
    const settings = {
      NODE_KERNELS_TOOLCHAIN_DIR: `Z:${toolchainDirectory()}`,
      NODE_OPTIONS: "--require ./wine.cjs",
    };
    await output("sh", ["-c", script, "sh", program, ...args], folder, { ...env, ...settings, ...more });
    return readFileSync(join(folder, "printed.txt"), "utf8").trim();
  }
  return {
    platform,
    run: (args, more) => runNode(node, args, more),
    runWithStubDriver: (args, more) => runNode(nodeWithDriver, args, more),
    buildLibrary: (source) => buildDll(source, "library.dll"),
    [Symbol.dispose]: () => capture("wineserver", ["--wait"], { env }),
  };
}

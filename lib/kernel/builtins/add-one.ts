import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Tensor } from "../../tensor/tensor.js";
import { packageRoot } from "../../toolchain/declaration.js";
import type { Builtin } from "../builtin.js";
import type { Kernel } from "../kernel.js";
import type { Signatures } from "../signature.js";

type Run = (x: Tensor, options?: { out?: Tensor }) => Tensor;
export type AddOne = Kernel<{ add_one: { (out: Tensor, x: Tensor): void; run: Run } }, Run>;

const signatures = JSON.parse(
  readFileSync(join(packageRoot, "templates/add_one/signature.json"), "utf8"),
) as Signatures;

export default { signatures, runsOnCpu: true } satisfies Builtin;

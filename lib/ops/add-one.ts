import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { Tensor } from "../runtime/tensor/tensor.js";
import { packageRoot } from "../base/declaration.js";
import type { Builtin } from "../kernel/builtin.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Signatures } from "../kernel/signature.js";

type Run = (x: Tensor, options?: { out?: Tensor }) => Tensor;
export type AddOne = Kernel<{ add_one: { (out: Tensor, x: Tensor): void; run: Run } }, Run>;

const signatures = JSON.parse(
  readFileSync(join(packageRoot, "templates/add_one/signature.json"), "utf8"),
) as Signatures;

export default { signatures, runsOnCpu: true } satisfies Builtin;

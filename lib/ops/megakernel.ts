/** `builtin:megakernel`: the signatures of binding/abi/builtin/megakernel.cc. `loadModel` is the way to use them. */
import type { Builtin } from "../kernel/builtin.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Op } from "../kernel/op.js";
import type { Parameter, Signature } from "../kernel/signature.js";
import type { DType } from "../runtime/tensor/dtype.js";

const HALF: DType[] = ["bfloat16", "float16"];

type Details = Omit<Parameter, "name">;
const read = (name: string, details: Details): Parameter => ({ name, type: "tensor", align: 16, ...details });
const written = (name: string, details: Details) => read(name, { role: "inout", ...details });
const int = (name: string): Parameter => ({ name, type: "int" });
const json = (name: string): Parameter => ({ name, type: "string" });
const op = (...parameters: Parameter[]): Signature => ({ parameters });
const FLOATS = { dtype: "float32" } as const;
const INTS = { dtype: "int32" } as const;
const BYTES = { dtype: "uint8" } as const;

const ops = {
  llm_has_bfloat16: op(read("on", {})),
  llm_scratch_bytes: op(read("on", {}), json("shape"), int("tokens")),
  llm_decode: op(
    written("mailbox", { ...INTS, optional: true }),
    written("logits", FLOATS),
    written("seen", BYTES),
    written("scratch", BYTES),
    written("hidden", { ...FLOATS, optional: true }),
    read("table", BYTES),
    read("pages", INTS),
    read("compactHead", { ...BYTES, shape: ["screened", "k"], optional: true }),
    read("bounds", { ...FLOATS, shape: ["screened", 2], optional: true }),
    read("chosenToken", { ...INTS, shape: [1], align: 4, optional: true }),
    json("shape"),
    json("sampling"),
    json("tokens"),
    int("slot"),
    int("position"),
    int("steps"),
    int("predictedVocabulary"),
  ),
  llm_compact: op(
    written("copy", { ...BYTES, shape: ["padded", "k"] }),
    written("bounds", { ...FLOATS, shape: ["padded", 2] }),
    read("weights", { dtype: HALF, shape: ["n", "k"] }),
  ),
};

export type Ops = Record<keyof typeof ops, Op>;
export type Megakernel = Kernel<Ops>;

export default { signatures: { main: "llm_decode", ops } } satisfies Builtin;

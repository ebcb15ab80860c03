/** `builtin:megakernel`: the signatures of binding/abi/builtin/megakernel.cc. `loadModel` is the way to use them. */
import type { Builtin } from "../kernel/builtin.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Op } from "../kernel/op.js";
import type { Parameter, Signature } from "../kernel/signature.js";
import type { DType } from "../runtime/tensor/dtype.js";

const HALF: DType[] = ["bfloat16", "float16"];
export const SOURCE_DTYPES: DType[] = [...HALF, "float32"];

type Details = Omit<Parameter, "name">;
const read = (name: string, details: Details): Parameter => ({ name, type: "tensor", align: 16, ...details });
const written = (name: string, details: Details) => read(name, { role: "inout", ...details });
const int = (name: string): Parameter => ({ name, type: "int" });
const json = (name: string): Parameter => ({ name, type: "string" });
const op = (...parameters: Parameter[]): Signature => ({ parameters });
const FLOATS = { dtype: "float32" } as const;
const BYTES = { dtype: "uint8" } as const;

/** A product with `weightRows` rows of weights and n columns of results. */
const projection = (out: Details, weightRows: string) =>
  op(
    written("out", { ...out, shape: ["tokens", "n"] }),
    read("x", { dtype: HALF, shape: ["tokens", "k"] }),
    read("weights", { dtypeOf: "x", shape: [weightRows, "k"] }),
  );

const ops = {
  llm_has_bfloat16: op(read("on", {})),
  llm_scratch_bytes: op(read("on", {}), json("shape"), int("tokens")),
  llm_can_verify: op(read("on", {}), json("shape")),
  llm_decode: op(
    written("mailbox", { dtype: "int32" }),
    written("logits", FLOATS),
    written("seen", BYTES),
    written("state", FLOATS),
    read("workspace", { ...BYTES, shape: ["bytes"] }),
    written("cache", { dtypeOf: "weights" }),
    written("scratch", BYTES),
    written("hidden", { ...FLOATS, optional: true }),
    read("weights", { dtype: HALF }),
    read("head", { dtypeOf: "weights" }),
    read("bounds", FLOATS),
    read("embedding", { dtypeOf: "weights" }),
    read("constants", FLOATS),
    json("shape"),
    json("sampling"),
    json("tokens"),
    int("position"),
    int("steps"),
    int("screenedRows"),
    int("predictedVocabulary"),
  ),
  llm_pack: op(
    written("weights", { dtype: HALF, shape: ["n", "k"] }),
    read("source", { dtype: SOURCE_DTYPES, shape: ["r", "c"] }),
    int("firstRow"),
    read("rows", { dtype: "int32", optional: true }),
    read("columns", { dtype: "int32", shape: ["c"], optional: true }),
  ),
  llm_compact: op(
    written("copy", { ...BYTES, shape: ["n", "k"] }),
    written("bounds", { ...FLOATS, shape: ["n", 2] }),
    read("weights", { dtype: HALF, shape: ["n", "k"] }),
  ),
  llm_embed: op(
    written("out", { ...FLOATS, shape: ["count", "k"] }),
    read("embedding", { dtype: HALF, shape: ["n", "k"] }),
    read("tokens", { dtype: "int32", shape: ["count"], align: 4 }),
  ),
  llm_normalize: op(
    written("out", { dtype: HALF, shape: ["tokens", "k"] }),
    read("x", { ...FLOATS, shape: ["tokens", "k"] }),
    read("weight", { ...FLOATS, shape: ["k"] }),
    json("shape"),
  ),
  llm_project: projection({ dtypeOf: "x" }, "n"),
  llm_project_add: projection(FLOATS, "n"),
  llm_project_swiglu: projection({ dtypeOf: "x" }, "2*n"),
  llm_prepare_attention: op(
    written("projected", { dtype: HALF, shape: ["tokens", "n"] }),
    written("cache", { dtypeOf: "projected" }),
    read("norms", FLOATS),
    read("frequencies", FLOATS),
    json("shape"),
    int("position"),
  ),
  llm_gate_attention: op(
    written("mixed", { dtype: HALF, shape: ["tokens", "k"] }),
    read("projected", { dtypeOf: "mixed", shape: ["tokens", "n"] }),
    json("shape"),
  ),
  llm_mix_delta: op(
    written("mixed", { dtype: HALF, shape: ["tokens", "k"] }),
    written("state", FLOATS),
    written("scratch", BYTES),
    read("projected", { dtypeOf: "mixed", shape: ["tokens", "n"] }),
    read("constants", FLOATS),
    read("norm", FLOATS),
    json("shape"),
  ),
};

export type Ops = Record<keyof typeof ops, Op>;
export type Megakernel = Kernel<Ops>;

export default { signatures: { main: "llm_decode", ops } } satisfies Builtin;

/** Reads a model's weights onto its device. */
import { inLanes } from "../../base/lanes.js";
import { add } from "../../ops/index.js";
import { DTYPES, type DType } from "../../runtime/tensor/dtype.js";
import { countElements } from "../../runtime/tensor/layout.js";
import { emptyCache } from "../../runtime/tensor/memory.js";
import { scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Placement } from "../spec/placement.js";
import { allLayers, parametersOf, type ModelSpec, type Parameter } from "../spec/spec.js";
import type { OnLoad, Weight, WeightSource } from "../spec/weights.js";
import { canJoin, groupsOf, join, runsOf } from "./joined.js";
import { Parameters } from "./parameters.js";

type Spec = Pick<ModelSpec, "epsilon" | "layers" | "predictor">;

/** The CPU multiplies by weights of any stored dtype, so only a GPU converts its plain matrices. */
function dtypeFor({ role }: Parameter, { device, dtype }: Placement): DType | undefined {
  if (role === "constant") return "float32";
  return role === "bias" || device !== "cpu" ? dtype : undefined;
}

/** Each stored tensor once, with the parameters that are parts of it. */
function byName(spec: object): Map<string, Parameter[]> {
  const groups = new Map<string, Parameter[]>();
  for (const parameter of parametersOf(spec))
    groups.set(parameter.name, [...(groups.get(parameter.name) ?? []), parameter]);
  return groups;
}

/** What the weights will take once loaded. With no source, they are taken to be 16-bit. */
export function weightBytes(spec: object, placement: Placement, source?: WeightSource): number {
  let total = 0;
  for (const [name, [parameter]] of byName(spec)) {
    const count = countElements(parameter!.shape);
    const { format, bytes } = source?.tensors.get(name) ?? { format: "bfloat16", bytes: 2 * count };
    const dtype = DTYPES.has(format as DType) && dtypeFor(parameter!, placement);
    total += dtype ? count * DTYPES.get(dtype)!.bytes : bytes;
  }
  return total;
}

/** A whole stored tensor, as the executor uses it. Vectors are converted on the CPU, where no kernel has to load. */
async function loadTensor(source: WeightSource, parameter: Parameter, placement: Placement): Promise<Weight> {
  const { name, role, offset } = parameter;
  const stored = await source.load(name, role === "matrix" ? placement.device : "cpu");
  if (!(stored instanceof Tensor)) return stored;
  using plain = stored;
  using converted = plain.to(dtypeFor(parameter, placement) ?? plain.dtype);
  if (offset) add(converted, offset, { out: converted });
  return converted.to(placement.device);
}

export async function loadParameters(
  spec: Spec,
  source: WeightSource,
  placement: Placement,
  onLoad: OnLoad,
): Promise<Parameters> {
  const parts = byName(spec);
  const joined = allLayers(spec)
    .flatMap(groupsOf)
    .map((group) => [...new Set(group.map(({ name }) => name))]);
  const isJoined = new Set(joined.flat());
  const alone = [...parts.keys()].filter((name) => !isJoined.has(name));
  const bytesOf = (name: string) => source.tensors.get(name)!.bytes;
  const total = [...parts.keys()].reduce((sum, name) => sum + bytesOf(name), 0);
  let loaded = 0;

  const parameters = new Parameters(spec, placement);
  async function loadGroup(names: readonly string[]) {
    const tensors: { name: string; weight: Weight }[] = [];
    try {
      for (const name of names) {
        tensors.push({ name, weight: await loadTensor(source, parts.get(name)![0]!, placement) });
        onLoad((loaded += bytesOf(name)), total);
      }
      for (const run of runsOf(tensors, (last, next) => canJoin(last.weight, next.weight))) {
        const members = run.map(({ name }) => parts.get(name)!);
        scope(() => parameters.add(join(run.map(({ weight }) => weight)), members));
      }
    } finally {
      for (const { weight } of tensors) weight.dispose();
    }
  }
  // The largest go first, so that no lane is left with a long read at the end.
  const groups = [...joined, ...alone.map((name) => [name])]
    .map((names) => ({ names, bytes: names.reduce((sum, name) => sum + bytesOf(name), 0) }))
    .sort((a, b) => b.bytes - a.bytes);
  await inLanes(
    groups.map(
      ({ names }) =>
        () =>
          loadGroup(names),
    ),
  ).catch((error) => {
    parameters.dispose();
    throw error;
  });
  // The parts of joined matrices have sizes that nothing will ask for again.
  if (placement.device !== "cpu") emptyCache(placement.device);
  return parameters;
}

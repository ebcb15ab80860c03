// Describes a kernel's ops for its card, from their signatures and from what the libraries declare.
import { hasRun, mergeParameters } from "../kernel/op.js";
import { isAllocated, isSizeDefault, type Parameter, type Signatures } from "../kernel/signature.js";
import type { DeclaredOps } from "./framework.js";

/** What one variant says of its ops. */
export interface DescribedOps {
  readonly ops: DeclaredOps;
  readonly signatures?: Signatures;
}

function describeDefault(value: unknown): string {
  return isSizeDefault(value) ? `${value.size} ** ${value.power ?? 1}` : JSON.stringify(value);
}

/** For example "tensor, float16 or float32, shape `[...rows, d]`, optional". */
function describeParameter(parameter: Parameter): string {
  const { type, list, role, dtype, dtypeOf, like, shape, optional } = parameter;
  const dtypes = [dtype ?? [], dtypeOf ? `the dtype of \`${dtypeOf}\`` : []].flat();
  const facts = [
    [isAllocated(parameter) && role, list && "list of", type].filter(Boolean).join(" "),
    dtypes.join(" or "),
    like && `like \`${like}\``,
    shape && `shape \`[${shape.join(", ")}]\``,
    optional && "optional",
    parameter.default != null && `\`${describeDefault(parameter.default)}\` by default`,
  ];
  return facts.filter(Boolean).join(", ");
}

/** The card's variables `ops`, `signatures` and `main`. Where variants differ, the last one's description is used. */
export function describeOps(variants: readonly DescribedOps[]) {
  const entries = variants.flatMap(({ ops, signatures }) =>
    [...ops].map(([name, op]) => {
      const signature = signatures?.ops[name];
      const parameters = mergeParameters(name, op.parameters, signature);
      const inputs = hasRun(op, signature) ? parameters?.filter((each) => !isAllocated(each)) : undefined;
      return {
        name,
        parameters: parameters?.map((each) => ({ name: each.name, description: describeParameter(each) })),
        inputs: inputs?.map((each) => each.name),
      };
    }),
  );
  const byName = new Map(entries.map((entry) => [entry.name, entry]));
  const ops = [...byName.keys()].sort();
  const main = variants.findLast(({ signatures }) => signatures?.main)?.signatures?.main ?? ops[0]!;
  return { ops, signatures: ops.map((name) => byName.get(name)), main: byName.get(main) };
}

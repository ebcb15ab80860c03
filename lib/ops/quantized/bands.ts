/** A GPU holds a quantised matrix as bands of 8 rows, in the order that tensor cores read: see cuda/formats/tiles.h. */
import { WEIGHT_FORMATS } from "../../runtime/native/kernel-constants.js";
import { dtypeInfo } from "../../runtime/tensor/dtype.js";
import { build } from "../../runtime/tensor/internals.js";
import { Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { builtinOp } from "../common/builtin-op.js";

export const BAND_ROWS = 8;

interface Packing {
  readonly format: keyof typeof WEIGHT_FORMATS;
  readonly groupSize: number | undefined;
  readonly shape: readonly [rows: number, columns: number];
}

const PACKING = ["format", "groupSize", "columns"].map((name) => ({ name, type: "int" as const }));
const argumentsOf = ({ format, groupSize, shape: [, columns] }: Packing) =>
  [WEIGHT_FORMATS[format], groupSize ?? columns, columns] as const;

const bandBytes = builtinOp("band_bytes", [{ name: "on", type: "tensor" }, ...PACKING], "QuantizedMatrix");
const launch = builtinOp(
  "retile",
  [
    { name: "target", type: "tensor", role: "inout" },
    { name: "bytes", type: "tensor" },
    ...PACKING,
    { name: "toRows", type: "bool" },
  ],
  "QuantizedMatrix",
);

function retile(source: Tensor, packing: Packing, shape: number[], toRows: boolean): Tensor {
  return build(Layout.of(source.layout.device, dtypeInfo("uint8"), shape), (target) =>
    launch(target, source, ...argumentsOf(packing), toRows),
  );
}

/** From `[rows, rowBytes]` to `[bands, bandBytes]`. */
export function toBands(rows: Tensor, packing: Packing): Tensor {
  const shape = [Math.ceil(rows.shape[0]! / BAND_ROWS), Number(bandBytes(rows, ...argumentsOf(packing)))];
  return retile(rows, packing, shape, false);
}

export const toRows = (bands: Tensor, packing: Packing, rowBytes: number): Tensor =>
  retile(bands, packing, [packing.shape[0], rowBytes], true);

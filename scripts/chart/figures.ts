/** Which rows of the tables in docs/performance.md the chart shows. */
import { readFileSync } from "node:fs";

export interface Figure {
  label: string;
  /** With their units. */
  ours: string;
  theirs: string;
  peer: string;
  speedup: number;
}

export interface Group {
  title: string;
  figures: Figure[];
}

interface Source {
  title: string;
  /** The first heading of the table, and then those of our column and the peer's. */
  columns: [string, string, string];
  /** For cells that name none. */
  unit?: string;
  /** Labels, by the row's first cell. With none, every row is shown as it is. */
  rows?: Record<string, string>;
}

const SOURCES: Source[] = [
  {
    title: "Language model, at Qwen3.5-0.8B's shapes, on an earlier and faster megakernel",
    columns: ["Qwen3.5-0.8B, tok/s", "node-kernels", "Best peer"],
    unit: "tok/s",
  },
  {
    title: "Attention",
    columns: ["Large shape", "Ours", "cuDNN"],
    unit: "µs",
    rows: {
      "4, 16, 16, 4096, 4096, 128": "4 × 4,096 tokens",
      "1, 32, 8, 16384, 16384, 128 causal": "16,384 tokens, causal",
      "1, 32, 8, 1, 32768, 128": "Decode over 32,768 keys",
    },
  },
  {
    title: "Calls, copies and start-up",
    columns: ["Work", "node-kernels", "PyTorch"],
    rows: {
      "`run` on 1,024 floats, output disposed": "A small call",
      "Array in, add one, array out: 4 KiB": "Round trip, 4 KiB",
      "The same, 3 MB": "Round trip, 3 MB",
      "The same, 256 MiB": "Round trip, 256 MiB",
      "Add one over 1 GiB": "Add one over 1 GiB",
      "Process start to first result": "Process start to first result",
    },
  },
  {
    title: "Torch kernels, the same binary on both sides",
    columns: ["Work", "node-kernels", "`torch.ops`"],
    rows: {
      "`silu_and_mul`, 1,024 floats, output given": "A small call, stable ABI",
      "relu (classic, on an H200), 1,024 floats, output given": "A small call, classic (H200)",
      "flash-attn3, causal, `[4, 4096, 16, 128]`, device time": "flash-attn3, 4 × 4,096 tokens",
    },
  },
];

const PAGE = "docs/performance.md";

function readTables(): string[][][] {
  const text = readFileSync(new URL(`../../${PAGE}`, import.meta.url), "utf8");
  const cellsOf = (line: string) => line.split(/ *\| */).slice(1, -1);
  return (text.match(/^\|.*(\r?\n\|.*)+/gm) ?? []).map((table) => table.split("\n").map(cellsOf));
}

/** Reads a cell such as "3.05 TB/s" or "742 (Luce megakernel)". */
function parseCell(cell = "", defaultUnit = "") {
  const [, digits, unit = defaultUnit, name] = /^([\d,.]+)(?: ([^ (]+))?(?: \((.*)\))?$/.exec(cell) ?? [];
  if (!digits || !unit) throw new Error(`"${cell}" is not a figure with a unit.`);
  return { value: Number(digits.replaceAll(",", "")), text: `${digits} ${unit}`, unit, name };
}

function groupOf({ title, columns, unit, rows }: Source): Group {
  const table = readTables().find(([head]) => columns.every((column) => head!.includes(column)));
  if (!table) throw new Error(`${PAGE} has no table with the columns ${columns.join(" | ")}.`);
  const [head, , ...body] = table;
  const labels = rows ? Object.entries(rows) : body.map(([name]) => [name!, name!] as const);
  const figures = labels.map(([name, label]) => {
    const row = body.find(([first]) => first === name);
    if (!row) throw new Error(`${PAGE} has no row "${name}".`);
    const cellUnder = (column: string) => parseCell(row[head!.indexOf(column)], unit);
    const [ours, theirs] = [cellUnder(columns[1]), cellUnder(columns[2])];
    if (ours.unit !== theirs.unit) throw new Error(`"${name}" in ${PAGE} mixes units.`);
    const ratio = ours.unit.endsWith("/s") ? ours.value / theirs.value : theirs.value / ours.value;
    // A table's own speed-up comes from the figures before they were rounded.
    const speedup = head!.includes("Speed-up") ? parseFloat(row[head!.indexOf("Speed-up")]!) : ratio;
    const peer = theirs.name ?? columns[2].replaceAll("`", "");
    return { label, ours: ours.text, theirs: theirs.text, peer, speedup };
  });
  return { title, figures };
}

export const readFigures = (): Group[] => SOURCES.map(groupOf);

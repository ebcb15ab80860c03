/** Draws each speed-up as a bar from 1×, on a logarithmic scale, beside the two figures that make it. */
import type { Figure, Group } from "./figures.js";

const WIDTH = 900;
const ROW = 24;
const TOP = 72;
const X = { label: 16, ours: 330, theirs: 430, peer: 440, barsFrom: 580, barsTo: 840 };
const COLOUR = { text: "#1f2328", quiet: "#59636e", grid: "#d1d9e0", faster: "#1f6feb", slower: "#bc4c00" };

const BOLD = 'font-weight="600"';
const RIGHT = 'text-anchor="end"';
const QUIET = `fill="${COLOUR.quiet}"`;
const OVER_GRID = 'stroke="#fff" stroke-width="5" paint-order="stroke"';

function text(x: number, y: number, content: string, ...attributes: string[]): string {
  const escaped = content.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text ${[`x="${x}" y="${y}"`, ...attributes].join(" ")}>${escaped}</text>`;
}

function drawFigure(figure: Figure, y: number, xOf: (speedup: number) => number): string[] {
  const { label, ours, theirs, peer, speedup } = figure;
  const [from, to] = [xOf(Math.min(speedup, 1)), xOf(Math.max(speedup, 1))];
  const fill = speedup < 1 ? COLOUR.slower : COLOUR.faster;
  return [
    text(X.label + 12, y, label),
    text(X.ours, y, ours, RIGHT, BOLD),
    text(X.theirs, y, theirs, RIGHT, QUIET),
    text(X.peer, y, peer, QUIET),
    `<rect x="${from}" y="${y - 12}" width="${to - from}" height="15" fill="${fill}"/>`,
    text(to + 6, y, `${speedup.toFixed(speedup < 10 ? 2 : 1)}×`, OVER_GRID),
  ];
}

export function drawChart(groups: readonly Group[]): string {
  const powers = groups.flatMap(({ figures }) => figures.map(({ speedup }) => Math.log2(speedup)));
  const [low, high] = [Math.floor(Math.min(0, ...powers)), Math.ceil(Math.max(1, ...powers))];
  const xOf = (speedup: number) =>
    Math.round(X.barsFrom + ((X.barsTo - X.barsFrom) * (Math.log2(speedup) - low)) / (high - low));

  let y = TOP - ROW;
  const rows = groups.flatMap(({ title, figures }) => [
    text(X.label, (y += ROW + 8), title, BOLD),
    ...figures.flatMap((figure) => drawFigure(figure, (y += ROW), xOf)),
  ]);
  const height = y + ROW;
  const ticks = Array.from({ length: high - low + 1 }, (_, index) => 2 ** (low + index));
  const grid = ticks.flatMap((tick) => [
    `<path d="M${xOf(tick)} ${TOP - 10}V${y + 10}" stroke="${tick === 1 ? COLOUR.quiet : COLOUR.grid}"/>`,
    text(xOf(tick), TOP - 16, `${tick}×`, 'text-anchor="middle"', QUIET),
  ]);
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" viewBox="0 0 ${WIDTH} ${height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="${COLOUR.text}">`,
    `<rect width="${WIDTH}" height="${height}" rx="6" fill="#fff"/>`,
    text(X.label, 28, "node-kernels beside its peers, on an H100", BOLD, 'font-size="16"'),
    text(X.ours, TOP - 16, "node-kernels", RIGHT, QUIET),
    text(X.theirs, TOP - 16, "Peer", RIGHT, QUIET),
    text(X.barsTo, 34, "Speed-up, logarithmic scale", RIGHT, QUIET),
    ...grid,
    ...rows,
    "</svg>\n",
  ].join("\n");
}

// `npm run chart`: draws docs/speed.svg from the tables in the docs.
import { writeFileSync } from "node:fs";
import { drawChart } from "./draw.js";
import { readFigures } from "./figures.js";

writeFileSync(new URL("../../docs/speed.svg", import.meta.url), drawChart(readFigures()));

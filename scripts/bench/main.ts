// `npm run bench -- [name [arguments]]` runs scripts/bench/<name>.ts; by default, calls.
import { existsSync } from "node:fs";

const [name = "calls"] = process.argv.splice(2, 1);
const script = new URL(`${name}.ts`, import.meta.url);
if (!/^[\w-]+$/.test(name) || !existsSync(script)) {
  console.error(`There is no benchmark "${name}". See scripts/bench.`);
  process.exit(2);
}
await import(script.href);

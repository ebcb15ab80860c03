// Adds one to a random 1024×1024 tensor and checks the result. Runs the built-in kernel, or the Hub kernel
// named on the command line: `npm start -- owner/name`.
import { devices, getKernel, Tensor } from "node-kernels";

const repo = process.argv[2] ?? "builtin:add-one";
const x = Tensor.randn([1024, 1024]);
const y = await getKernel(repo).run(x);

const [input, output] = await Promise.all([x.toArray(), y.toArray()]);
const exact = output.every((value, i) => value === Math.fround(Number(input[i]) + 1));
const gpu = devices().find(({ device }) => device === y.device);
console.log(y);
console.log(
  `${repo} ran on ${y.device} (${gpu?.name ?? "no NVIDIA GPU found"}): ${exact ? "exactly" : "NOT"} x + 1`,
);
process.exitCode = exact ? 0 : 1;

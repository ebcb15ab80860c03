/** `node-kernels/distributed`: NCCL's collectives on tensors, between processes that each have a GPU. */
export type { Group, ReduceOptions, Reduction } from "./group.js";
export { joinGroup } from "./join.js";
export type { JoinOptions } from "./options.js";

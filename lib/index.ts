export { KernelError, type ErrorCode } from "./errors.js";

export { assertClose, type CloseOptions } from "./assert-close.js";

import { join } from "node:path";
import { packageRoot } from "../../lib/base/declaration.js";

/** Where `npm run package` leaves the package. */
export const tarballPath = join(packageRoot, "build", "node-kernels.tgz");

// The ops that work along a dimension, in one batch, since each batch has to start PyTorch.
import { differential } from "./differential/index.js";
import { indexingCases } from "./indexing-cases.js";
import { normalizeCases } from "./normalize-cases.js";
import { reduceCases } from "./reduce-cases.js";
import { sortCases } from "./sort-cases.js";

differential("ops along a dimension", { ...reduceCases, ...normalizeCases, ...sortCases, ...indexingCases });

/** The thread that takes in large requests, with a tokenizer of its own. */
import { parentPort, workerData } from "node:worker_threads";
import { Tokenizer } from "../llm/tokenizer.js";
import { apiErrorOf, type ApiError } from "./api-error.js";
import type { EndpointName } from "./endpoints.js";
import { takeIn, type Job, type Served } from "./intake.js";

export type WorkerData = Omit<Served, "tokenizer"> & { folder: string };
export type ToWorker = [EndpointName, Uint8Array];
export type FromWorker =
  { job: Job } | { refusal: ConstructorParameters<typeof ApiError> } | { failure: unknown };

const { folder, ...served } = workerData as WorkerData;
const tokenizer = await Tokenizer.read(folder);
if (!tokenizer) throw new Error(`${folder} no longer has the model's tokenizer.`);
const model = { ...served, tokenizer };

function replyTo([endpoint, body]: ToWorker): FromWorker {
  try {
    return { job: takeIn(model, endpoint, body) };
  } catch (failure) {
    // An error loses its class and its own fields between threads.
    const { status, code, message, param } = apiErrorOf(failure);
    return status < 500 ? { refusal: [status, code, message, param] } : { failure };
  }
}

parentPort!.on("message", (message: ToWorker) => parentPort!.postMessage(replyTo(message)));

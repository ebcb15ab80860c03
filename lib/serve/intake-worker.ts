/** The worker thread that parses and tokenizes costly requests, with its own copy of the tokenizer. */
import { workerData } from "node:worker_threads";
import { Tokenizer } from "../llm/text/tokenizer.js";
import { type JobContext, serveJobs } from "../base/thread.js";
import { apiErrorOf, type ApiError } from "./common/api-error.js";
import type { Job } from "./common/request.js";
import { takeIn, type Served, type Submission } from "./intake.js";

export type WorkerData = Omit<Served, "tokenizer"> & { folder: string };
/** A fault of the client's comes back as data, because an `ApiError` would lose its fields between threads. */
type Reply = { job: Job } | { refusal: ConstructorParameters<typeof ApiError> };

const { folder, ...served } = workerData as WorkerData;
const tokenizer = await Tokenizer.read(folder);
if (!tokenizer) throw new Error(`${folder} no longer has the model's tokenizer.`);
const model = { ...served, tokenizer };

const jobs = {
  ready: () => undefined,

  takeIn(_: JobContext, submission: Submission): Reply {
    try {
      return { job: takeIn(model, submission) };
    } catch (failure) {
      const { status, code, message, param } = apiErrorOf(failure);
      if (status >= 500) throw failure;
      return { refusal: [status, code, message, param] };
    }
  },
};

export type Jobs = typeof jobs;

serveJobs(jobs);

/** Failures, with the status and fields that the OpenAI API gives them. */
import { KernelError, messageOf } from "../../base/errors.js";

export class ApiError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    /** The request's field that is at fault. */
    readonly param: string | null = null,
  ) {
    super(message);
  }

  toJSON() {
    const { status, message, param, code } = this;
    return { error: { message, type: status < 500 ? "invalid_request_error" : "server_error", param, code } };
  }
}

/** The error that a client is sent for anything thrown. */
export function apiErrorOf(error: unknown): ApiError {
  if (error instanceof ApiError) return error;
  if (error instanceof KernelError) {
    if (error.code === "PROMPT_TOO_LONG") return new ApiError(400, "context_length_exceeded", error.message);
    const isClients = error.code === "INVALID_ARGUMENT" || error.code === "UNSUPPORTED_MODEL";
    return new ApiError(isClients ? 400 : 500, error.code.toLowerCase(), error.message);
  }
  // Express sets `status` on its own errors, such as a malformed path or encoding.
  const { status = 500 } = Object(error) as { status?: number };
  if (status < 500) return new ApiError(status, "invalid_request", messageOf(error));
  return new ApiError(500, "internal_error", "The server failed. Its log has the cause.");
}

/** Refuses a request for any model but one of those that its endpoint serves. */
export function checkName(served: readonly string[], asked: string): void {
  if (served.includes(asked)) return;
  const names = served.map((name) => `"${name}"`).join(" and ");
  throw new ApiError(404, "model_not_found", `This endpoint serves ${names}, not "${asked}".`, "model");
}

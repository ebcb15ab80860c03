// The environment variables of huggingface_hub that concern the network.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { KernelError } from "../base/errors.js";
import { hfHome, pathVariable } from "./cache-layout.js";

const DEFAULT_TIMEOUT_SECONDS = 10;
/** `setTimeout` fires immediately for a longer delay. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export function isSet(name: string): boolean {
  return /^(1|on|yes|true)$/i.test(process.env[name] ?? "");
}

export function isOffline(): boolean {
  return isSet("HF_HUB_OFFLINE") || isSet("TRANSFORMERS_OFFLINE");
}

export function endpoint(): string {
  const value = process.env.HF_ENDPOINT?.trim() || "https://huggingface.co";
  const url = URL.parse(value);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    const message =
      "HF_ENDPOINT must be an http or https URL with no password in it, such as https://huggingface.co.";
    throw new KernelError("INVALID_ARGUMENT", message);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function savedToken(): string | undefined {
  try {
    return readFileSync(pathVariable("HF_TOKEN_PATH") ?? join(hfHome(), "token"), "utf8");
  } catch {
    return undefined;
  }
}

export function accessToken(): string | undefined {
  const token =
    process.env.HF_TOKEN?.trim() || process.env.HUGGING_FACE_HUB_TOKEN?.trim() || savedToken()?.trim();
  if (token && !/^[!-~]+$/.test(token)) {
    // Checked here because fetch would quote the value in its own error.
    const message =
      "The Hub token (HF_TOKEN, or the token file) must be one line of ASCII with no spaces in it.";
    throw new KernelError("INVALID_ARGUMENT", message);
  }
  return token || undefined;
}

/** How long a request may go without receiving anything. */
export function timeoutMs(name: "HF_HUB_ETAG_TIMEOUT" | "HF_HUB_DOWNLOAD_TIMEOUT"): number {
  const seconds = Number(process.env[name] || DEFAULT_TIMEOUT_SECONDS);
  if (!(seconds > 0)) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${name} must be a number of seconds, not "${process.env[name]}".`,
    );
  }
  return Math.min(seconds * 1000, MAX_TIMER_MS);
}

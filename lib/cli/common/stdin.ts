import { Transform, type Readable, type TransformCallback } from "node:stream";
import { KernelError } from "../../base/errors.js";

/** Far more than any context holds. An endless pipe would otherwise fill the memory. */
const MOST_MIB = 256;

/** The text that is piped in, without a byte order mark. The stream fails at bytes that are not UTF-8, and at too many. */
export function pipedText(): Readable {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  let size = 0;
  const decode = (done: TransformCallback, bytes?: Buffer) => {
    size += bytes?.length ?? 0;
    if (size > MOST_MIB * 2 ** 20)
      return done(new KernelError("PROMPT_TOO_LONG", `The text on stdin is over ${MOST_MIB} MiB.`));
    let text;
    try {
      text = decoder.decode(bytes, { stream: bytes !== undefined });
    } catch {
      const message = "The text on stdin is not UTF-8. Convert it, such as with iconv.";
      return done(new KernelError("INVALID_ARGUMENT", message));
    }
    done(null, text);
  };
  return process.stdin.pipe(
    new Transform({ transform: (bytes: Buffer, _, done) => decode(done, bytes), flush: decode }),
  );
}

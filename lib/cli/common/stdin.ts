import { Transform, type Readable, type TransformCallback } from "node:stream";
import { KernelError } from "../../base/errors.js";

/** The text that is piped in, without a byte order mark. The stream fails at bytes that are not UTF-8. */
export function pipedText(): Readable {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  const decode = (done: TransformCallback, bytes?: Buffer) => {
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

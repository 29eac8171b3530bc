import { once } from 'node:events';
import type { Writable } from 'node:stream';

/** Passes chunks on until they add up to more than `maxBytes`, and then throws `refusal`. */
export async function* limited(
  source: AsyncIterable<Buffer>,
  maxBytes: number,
  refusal: Error,
): AsyncGenerator<Buffer> {
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > maxBytes) throw refusal;
    yield chunk;
  }
}

/** Writes a message, and waits while the other side is not keeping up. */
export async function sendOn(stream: Writable, message: unknown, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (!stream.write(message)) await once(stream, 'drain', { signal });
}

import { once } from 'node:events';
import type { Writable } from 'node:stream';
import { ignore } from './async.js';

const GATHERED_BYTES = 256 * 1024;
const GATHERING_MS = 10;

/** Passes chunks on until they add up to more than `maxBytes`, and then throws what `refusal` returns. */
export async function* limited(
  source: AsyncIterable<Buffer>,
  maxBytes: number,
  refusal: () => Error,
): AsyncGenerator<Buffer> {
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > maxBytes) throw refusal();
    yield chunk;
  }
}

/** Writes a message, and waits while the other side is not keeping up. */
export async function sendOn(stream: Writable, message: unknown, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  if (!stream.write(message)) await once(stream, 'drain', { signal });
}

/**
 * Sends many small chunks as a few large chunks, and holds no chunk back for long. If the source fails, the chunks
 * before the failure are still sent.
 */
export async function sendGathered(
  source: AsyncIterable<Buffer>,
  send: (chunk: Buffer) => Promise<void>,
): Promise<void> {
  const held: Buffer[] = [];
  let size = 0;
  let timer: NodeJS.Timeout | undefined;
  let sending = Promise.resolve();
  const flush = (): void => {
    clearTimeout(timer);
    timer = undefined;
    if (size === 0) return;
    const chunk = Buffer.concat(held.splice(0));
    size = 0;
    sending = sending.then(() => send(chunk));
    sending.catch(ignore);
  };
  try {
    for await (const chunk of source) {
      held.push(chunk);
      size += chunk.length;
      if (size >= GATHERED_BYTES) flush();
      else timer ??= setTimeout(flush, GATHERING_MS);
      await sending;
    }
  } finally {
    flush();
    await sending;
  }
}

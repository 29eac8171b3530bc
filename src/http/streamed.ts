import type { FastifyReply } from 'fastify';
import { ComitiaError } from '../common/errors.js';
import { Slices } from '../common/slices.js';
import { sendOn } from '../common/streams.js';
import { beginStream } from './exchange.js';

/** An answer up to this size is sent whole, with its length. */
const GATHERED_BYTES = 256 * 1024;

export const JSON_TYPE = 'application/json; charset=utf-8';

/**
 * Sends an answer of any size, at the client's pace. An error before the first bytes have left is thrown. A later error
 * breaks the connection, so that the client cannot take the answer for complete.
 */
export async function sendStreamed(
  reply: FastifyReply,
  type: string,
  pieces: AsyncIterable<Buffer | string>,
  { signal, idleMs }: { signal: AbortSignal; idleMs: number },
): Promise<FastifyReply> {
  const slices = new Slices(signal);
  const held: Buffer[] = [];
  let size = 0;
  try {
    for await (const piece of pieces) {
      const bytes = typeof piece === 'string' ? Buffer.from(piece) : piece;
      held.push(bytes);
      size += bytes.length;
      if (size < GATHERED_BYTES) continue;
      size = 0;
      reply.request.raw.setTimeout(idleMs);
      await sendOn(beginStream(reply, type), Buffer.concat(held.splice(0)), signal);
      if (slices.due) await slices.pause();
    }
  } catch (error) {
    if (!reply.raw.headersSent) throw error;
    if (!signal.aborted) reply.request.notes.error = ComitiaError.from(error);
    reply.raw.destroy();
    return reply;
  }
  if (!reply.raw.headersSent) return reply.type(type).send(Buffer.concat(held));
  reply.raw.end(Buffer.concat(held));
  return reply;
}

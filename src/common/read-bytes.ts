import type { Readable } from 'node:stream';

/** Reads `size` bytes and leaves the rest in the stream. It gives fewer only if the stream has ended or broken. */
export function readBytes(stream: Readable, size: number): Promise<Buffer> {
  return new Promise((resolve) => {
    const attempt = (): void => {
      const isOver = size === 0 || stream.destroyed || stream.readableEnded;
      const bytes: Buffer | null = isOver ? Buffer.alloc(0) : stream.read(size);
      if (!bytes) return;
      stream.off('readable', attempt).off('end', attempt).off('close', attempt);
      resolve(bytes);
    };
    stream.on('readable', attempt).on('end', attempt).on('close', attempt);
    attempt();
  });
}

import type { RepositoryState } from '../api/backup-types.js';
import type { Exchange } from './exchange.js';

export interface BundleDownload {
  state: RepositoryState;
  /** Read it to its end, or leave the loop: until then it holds a connection. */
  bytes: AsyncIterable<Uint8Array>;
}

/** Splits the answer into its first line, which is the repository's state, and the bundle that follows. */
export async function readBundle(exchange: Exchange): Promise<BundleDownload> {
  const chunks = exchange.chunks();
  const decoder = new TextDecoder();
  for (let line = ''; ; ) {
    const { done, value: chunk } = await chunks.next();
    if (done) throw exchange.unanswered('the answer ended before the bundle began');
    const end = chunk.indexOf(0x0a);
    line += decoder.decode(end < 0 ? chunk : chunk.subarray(0, end), { stream: true });
    if (end < 0) continue;
    async function* bytes(): AsyncGenerator<Uint8Array> {
      try {
        yield chunk.subarray(end + 1);
        yield* chunks;
      } finally {
        await chunks.return(undefined);
      }
    }
    return { state: JSON.parse(line), bytes: bytes() };
  }
}

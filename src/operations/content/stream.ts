import { onAbort } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { NodeLink } from '../../coordinator/cluster/node-link.js';
import { type ReadDeps, readFrom } from '../../coordinator/read/routing.js';
import type { Read } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';

const ENDED = new ComitiaError('unavailable', 'the read has ended');

export interface Opened<Header> {
  header: Header;
  body: AsyncIterable<Buffer>;
  /** Ends the call to the node. The caller must call it, unless the stream's signal has aborted. */
  close(): void;
}

/** Opens a stream that consists of a header and then bytes, on the first replica that sends the header. */
export function openStream<Header>(
  deps: ReadDeps,
  record: RepositoryRecord,
  signal: AbortSignal | undefined,
  start: (node: NodeLink, read: Read, signal: AbortSignal) => AsyncGenerator<Header | Buffer>,
): Promise<Opened<Header>> {
  return readFrom(deps, record, signal, async (node, read, stop) => {
    const call = new AbortController();
    const forget = [signal, stop].map((source) => onAbort(source, () => call.abort(source?.reason)));
    const close = (): void => {
      for (const stopListening of forget) stopListening();
      call.abort(ENDED);
    };
    try {
      const stream = start(node, read, call.signal);
      const first = await stream.next();
      if (first.done) throw new ComitiaError('unavailable', 'it ended the call without an answer');
      return { header: first.value as Header, body: stream as AsyncIterable<Buffer>, close };
    } catch (error) {
      close();
      throw error;
    }
  });
}

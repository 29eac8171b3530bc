import { ComitiaError, messageOf } from '../common/errors.js';
import type { ReadDeps } from '../coordinator/read/routing.js';
import { PacketReader } from '../git/pkt-line.js';
import { readArchiveArguments } from '../git/upload-archive.js';
import { openStream } from './content/stream.js';
import { findRepository, type LookupDeps, type Repo } from './names.js';

export interface RemoteArchiveDeps extends LookupDeps, ReadDeps {}

/** Serves a whole connection of `git archive --remote`. */
export async function* serveArchiveSession(
  deps: RemoteArchiveDeps,
  repo: Repo,
  input: AsyncIterable<Buffer>,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  const record = await findRepository(deps, repo);
  const args = await readArchiveArguments(new PacketReader(input));
  const { header, body, close } = await openStream<Buffer>(deps, record, signal, (node, read, stop) =>
    node.stream('uploadArchive', { ...read, args }, [], stop),
  ).catch((error: unknown) => {
    // This message comes from gRPC, when a node's release lacks the method. Every replica has been tried by now.
    if (!messageOf(error).includes('does not implement the method')) throw error;
    throw new ComitiaError('unavailable', "this repository's nodes must be upgraded to serve git archive --remote");
  });
  try {
    yield header;
    yield* body;
  } finally {
    close();
  }
}

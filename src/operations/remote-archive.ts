import { ComitiaError, messageOf } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { PacketReader } from '../git/pkt-line.js';
import { readArchiveArguments } from '../git/upload-archive.js';
import { openStream } from './content/stream.js';
import { findRepository, type Repo } from './names.js';

/** Serves a whole connection of `git archive --remote`. */
export async function* serveArchiveSession(
  coordinator: Coordinator,
  repo: Repo,
  input: AsyncIterable<Buffer>,
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  const record = await findRepository(coordinator, repo);
  const args = await readArchiveArguments(new PacketReader(input));
  const { header, body, close } = await openStream<Buffer>(coordinator, record, signal, (node, read, stop) =>
    node.stream('uploadArchive', { ...read, args }, [], stop),
  ).catch((error: unknown) => {
    // These are gRPC's words. Every other replica has been tried by now.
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

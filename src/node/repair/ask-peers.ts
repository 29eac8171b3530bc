import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import type { Connection } from '../../rpc/client.js';
import type { Peer } from '../../rpc/contract.js';
import { watched } from '../../rpc/watched.js';

/**
 * Runs `ask` with one peer after another until it succeeds, and passes over a peer that is frozen. The error has no reason, since a peer's trouble says nothing
 * about this node's replica.
 */
export async function askPeers<T>(
  { connect }: { connect(peer: Peer): Connection },
  peers: Peer[],
  signal: AbortSignal,
  ask: (connection: Connection) => Promise<T>,
): Promise<T> {
  const problems: string[] = [];
  for (const peer of peers) {
    const connection = watched(connect(peer));
    try {
      return await ask(connection);
    } catch (error) {
      if (signal.aborted || hasReason(error, 'no_space')) throw error;
      problems.push(`${peer.name}: ${messageOf(error)}`);
    } finally {
      connection.close('the transfer has ended');
    }
  }
  throw new ComitiaError('unavailable', `it cannot read the other repository (${problems.join('; ')})`);
}

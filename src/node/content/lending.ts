/** Brings a commit of one repository into a scratch repository of another, for a comparison or a merge. */

import { PassThrough } from 'node:stream';
import { reading } from '../../common/byte-reader.js';
import { ComitiaError } from '../../common/errors.js';
import { streamGit } from '../../git/run.js';
import type { Connection } from '../../rpc/client.js';
import type { Exchange, Peer } from '../../rpc/contract.js';
import type { Source } from '../../rpc/forks.js';
import { askPeers } from '../repair/ask-peers.js';
import { PeerPack } from '../repair/room.js';
import type { Scratch } from '../storage/scratch.js';
import type { Slot } from '../storage/slot.js';
import type { View } from './view.js';

const FIRST_OFFER = 32;
const LARGEST_OFFER = 8192;
const PEER_WAIT_MS = 2000;

/** The side of the repository that has the commit. */
export async function lendCommit(view: View, slot: Slot, rev: string, exchange: Exchange<'lend'>): Promise<void> {
  const send = slot.sending(exchange.send);
  const commit = await view.resolve(rev);
  const common = await reading(streamGit(view.git(['rev-list', commit])), async (reader) => {
    for (let size = FIRST_OFFER; ; size = Math.min(4 * size, LARGEST_OFFER)) {
      const offered: string[] = [];
      for (let oid = await reader.until('\n'); oid !== ''; oid = await reader.until('\n'))
        if (offered.push(oid) === size) break;
      await send({ commit, offered });
      const known: string[] = (await slot.waitFor(exchange.input.next())).value ?? [];
      if (known.length > 0 || offered.length < size) return known;
    }
  });
  const revisions = [commit, ...common.map((oid) => `^${oid}`)];
  for await (const chunk of view.replica.packer.streamRevisions(revisions, view.signal)) await send(chunk);
}

/** Returns the commit that `rev` names in the lender, once the view can read it. */
export async function borrowCommit(
  deps: { scratch: Scratch; connect(peer: Peer): Connection },
  { replica, gitDir, signal }: View,
  slot: Slot,
  { repo, state, peers }: Source,
  rev: string,
): Promise<string> {
  const result = await askPeers(deps, peers, signal, async (peer) => {
    const answers = new PassThrough({ objectMode: true });
    const stream = peer.stream('lend', { repo, state, waitMs: PEER_WAIT_MS, rev }, answers, signal);
    try {
      let commit = '';
      let next = await slot.waitFor(stream.next());
      for (; !next.done && !Buffer.isBuffer(next.value); next = await slot.waitFor(stream.next())) {
        if ('refusal' in next.value) return next.value;
        commit = next.value.commit;
        // A replica that has a commit has all that the commit reaches.
        answers.write([...(await replica.objects.types(new Set(next.value.offered))).keys()]);
      }
      const start = next.value as Buffer;
      const chunks = async function* (): AsyncGenerator<Buffer> {
        yield start;
        yield* slot.reading(stream as AsyncIterator<Buffer>);
      };
      const pack = new PeerPack(chunks(), () => deps.scratch.space());
      await replica.packer.indexPeerPack(gitDir, pack.read(), signal).catch((error: unknown) => pack.explain(error));
      return { commit };
    } finally {
      answers.end();
    }
  });
  if ('refusal' in result)
    throw ComitiaError.fromBody({ ...result.refusal, message: `in fromRepo, ${result.refusal.message}` });
  return result.commit;
}

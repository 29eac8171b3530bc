/** Copying a replica from node to node. */

import type { RefName } from '../git/ref-name.js';
import { asLines, isGitRefusal, runGit, streamGit } from '../git/run.js';
import { checksumOf } from '../refs/ref-table.js';
import type { Facts } from '../refs/subtransaction.js';
import { RpcClient } from '../rpc/client.js';
import type { Calls, Exchange, Report, Streams } from '../rpc/contract.js';
import { typesOf } from './objects.js';
import { Quarantine } from './quarantine.js';
import type { Replica } from './replica.js';
import type { Services } from './services.js';

/** A peer's state, with its objects checked and still in quarantine. */
export interface Fetched {
  facts: Facts;
  refs: [RefName, string][];
  /** Whether the replica still has the objects that the new ones build on. */
  isValid(): boolean;
  admitObjects(): Promise<void>;
}

const PEER_WAIT_MS = 5000;

/** Sends a peer the committed refs, and the objects that it lacks. */
export function snapshot(
  node: Services,
  request: Streams['snapshot']['request'],
  { send, signal }: Exchange<'snapshot'>,
): Promise<void> {
  return node.transactions.read(request, signal, async (replica) => {
    const facts = replica.intactFacts();
    const refs = [...replica.refs.values];
    // The list to keep was made at the request's state, and may lack what a ref has had since.
    const since = replica.recentValues.between(request.state.generation, facts.generation);
    const [have, keep] = since ? [request.have, [...request.keep, ...since]] : [undefined, []];
    await send({ facts, refs });
    const known = typesOf(await replica.objects.find([...keep, ...(have ?? [])]));
    const revisions = new Set([
      ...refs.map(([, oid]) => oid),
      ...keep.filter((oid) => known.has(oid)),
      ...(have ?? []).filter((oid) => known.has(oid)).map((oid) => `^${oid}`),
    ]);
    const args = [
      'pack-objects',
      '--revs',
      '--stdout',
      '--delta-base-offset',
      '-q',
      have ? '--thin' : '--keep-unreachable',
    ];
    for await (const chunk of streamGit({ args, gitDir: replica.path, signal }, asLines(revisions))) await send(chunk);
  });
}

export class Transfers {
  constructor(readonly node: Pick<Services, 'scratch' | 'upkeep' | 'membership'>) {}

  async fetch(
    replica: Replica,
    { repo, base, peer, keep, expected }: Calls['copy']['request'],
    signal: AbortSignal,
    install: (fetched: Fetched) => Promise<Report>,
  ): Promise<Report> {
    const { scratch, upkeep, membership } = this.node;
    const exists = expected.condition === 'intact';
    const have = exists && keep ? [...new Set(replica.refs.values.values())] : undefined;
    const client = new RpcClient(peer, membership());
    try {
      const request = { repo, state: base, waitMs: PEER_WAIT_MS, have, keep: keep ?? [] };
      const stream = client.stream('snapshot', request, [], signal);
      const { value: header } = await stream.next();
      if (!header || Buffer.isBuffer(header)) throw new Error(`${peer.name} sent no refs`);
      const { facts, refs } = header as Exclude<Streams['snapshot']['output'], Buffer>;
      if (checksumOf(refs, facts.head) !== facts.checksum) {
        throw new Error(`the refs of ${peer.name} do not match their checksum`);
      }

      const borrows = exists ? [replica.path] : [];
      return await scratch.withRepository({ objectFormat: facts.objectFormat, borrows }, async (gitDir) => {
        const quarantine = new Quarantine(gitDir, replica, exists);
        await indexPeerPack(gitDir, stream as AsyncIterable<Buffer>, signal);
        const tips = [...new Set(refs.map(([, oid]) => oid))];
        await quarantine.lookUp(tips, signal);
        if (quarantine.kinds.size < tips.length) throw new Error(`${peer.name} sent refs without their objects`);
        const admitObjects = async (): Promise<void> => {
          replica.laterValues = undefined;
          await replica.objects.admit(quarantine.packFolder);
          upkeep.notePacks(repo);
        };
        return install({ facts, refs, isValid: () => quarantine.isValid && !quarantine.isOutdated, admitObjects });
      });
    } finally {
      client.close('the copy has ended');
    }
  }
}

/** Checks the links but not the objects' form: the cluster has accepted them, perhaps under laxer rules. */
async function indexPeerPack(gitDir: string, pack: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
  const args = ['index-pack', '--stdin', '--fix-thin', '--check-self-contained-and-connected'];
  await runGit({ args, gitDir, signal }, pack).catch((error: unknown) => {
    const buildsOnTheReplica = isGitRefusal(error) && error.exit.code === 1;
    if (!buildsOnTheReplica) throw error;
  });
}

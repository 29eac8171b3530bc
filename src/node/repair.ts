import { mkdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { ComitiaError } from '../common/errors.js';
import { asLines, isGitRefusal, runGit, streamGit } from '../git/run.js';
import { changesBetween, checksumOf } from '../refs/ref-table.js';
import { RpcClient } from '../rpc/client.js';
import type { Calls, Exchange, Replacement, Report, Streams } from '../rpc/contract.js';
import { typesOf } from './objects.js';
import { Quarantine } from './quarantine.js';
import type { Replica } from './replica.js';
import type { Services } from './services.js';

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
    await send({ facts, refs });
    const { have, keep } = request;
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

/** Moves a diverged copy out of the way, for an operator to look at. Nothing is deleted. */
export function setAside(node: Services, request: Replacement): Promise<Report> {
  return node.replicas.locked(request.repo, async (replica) => {
    await checkExpected(node, replica, request);
    const folder = join(node.dir, 'set-aside');
    const path = join(folder, `${replica.id}-${Date.now()}.git`);
    await replica.close();
    await mkdir(folder, { recursive: true });
    await rename(replica.path, path);
    await node.journal.forget(replica.id);
    await replica.load();
    node.logger.warn({ repo: replica.id, path }, 'set a diverged replica aside');
    return replica.report();
  });
}

/** Brings a replica that is behind or missing to a peer's state. Only the last step takes the lock. */
export function copy(node: Services, request: Calls['copy']['request'], signal: AbortSignal): Promise<Report> {
  const { repo, base, peer, keep } = request;
  return node.replicas.use(repo, async (replica) => {
    await replica.locked(() => checkExpected(node, replica, request));
    if (replica.condition === 'damaged') throw replica.behind();
    const exists = replica.condition === 'intact';
    const have = exists && keep ? [...new Set(replica.refs.values.values())] : undefined;
    const client = new RpcClient(peer, node.membership());
    try {
      const stream = client.stream(
        'snapshot',
        { repo, state: base, waitMs: PEER_WAIT_MS, have, keep: keep ?? [] },
        [],
        signal,
      );
      const { value: header } = await stream.next();
      if (!header || Buffer.isBuffer(header)) throw new Error(`${peer.name} sent no refs`);
      const { facts, refs } = header as Exclude<Streams['snapshot']['output'], Buffer>;
      if (checksumOf(refs, facts.head) !== facts.checksum)
        throw new Error(`the refs of ${peer.name} do not match their checksum`);

      const scratch = { objectFormat: facts.objectFormat, borrows: exists ? [replica.path] : [] };
      return await node.scratch.withRepository(scratch, async (gitDir) => {
        const quarantine = new Quarantine(gitDir, replica, exists);
        await indexPeerPack(gitDir, stream as AsyncIterable<Buffer>, signal);
        const tips = [...new Set(refs.map(([, oid]) => oid))];
        await quarantine.lookUp(tips, signal);
        if (quarantine.kinds.size < tips.length) throw new Error(`${peer.name} sent refs without their objects`);

        return replica.locked(async () => {
          await checkExpected(node, replica, request);
          if (!quarantine.isValid || facts.generation <= request.expected.generation) throw changedMeanwhile();
          if (!exists) {
            await node.journal.forget(repo);
            await replica.layOut(facts);
          }
          await replica.objects.admit(quarantine.packFolder);
          // Git may still have a superseded round prepared.
          await replica.files.close();
          const changes = changesBetween(replica.refs.values, new Map(refs));
          const record = { round: '', epoch: base.epoch, sequence: base.sequence, facts, changes };
          await node.journal.install(repo, record);
          await replica.apply(record);
          node.upkeep.notePacks(repo);
          return replica.report();
        });
      });
    } finally {
      client.close('the copy has ended');
    }
  });
}

/** Checks the links but not the objects' form: the cluster has accepted them, perhaps under laxer rules. */
async function indexPeerPack(gitDir: string, pack: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
  const args = ['index-pack', '--stdin', '--fix-thin', '--check-self-contained-and-connected'];
  await runGit({ args, gitDir, signal }, pack).catch((error: unknown) => {
    const buildsOnTheReplica = isGitRefusal(error) && error.exit.code === 1;
    if (!buildsOnTheReplica) throw error;
  });
}

async function checkExpected(node: Services, replica: Replica, { base, expected }: Replacement): Promise<void> {
  await node.transactions.fence(replica, base.epoch);
  const { condition, generation, checksum } = replica.report();
  if (condition !== expected.condition || generation !== expected.generation || checksum !== expected.checksum) {
    throw changedMeanwhile();
  }
}

function changedMeanwhile(): ComitiaError {
  return new ComitiaError('unavailable', 'its replica has changed since the repair began');
}

/** Copying a replica from node to node. */

import { ComitiaError, messageOf } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import type { RefName } from '../../git/ref-name.js';
import { type LfsEntry, NO_LFS } from '../../protocol/lfs-table.js';
import { RefMap } from '../../protocol/ref-map.js';
import { changesInSlices, checksumInSlices } from '../../protocol/ref-table.js';
import type { ReplicaMetadata } from '../../protocol/subtransaction.js';
import type { Calls, Exchange, State, Streams } from '../../rpc/contract.js';
import type { Sharing } from '../forks/sharing.js';
import { Quarantine } from '../ingest/quarantine.js';
import type { StagedLfsObject } from '../lfs/files.js';
import { filesNeeded, type PeerFilesDeps, pullFiles } from '../lfs/peer-files.js';
import type { ScratchSpace } from '../storage/interfaces.js';
import { typesOf } from '../storage/objects.js';
import { keyOf, type SharedPack } from '../storage/shared-pack.js';
import type { Slot } from '../storage/slot.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { asLackOfSpace, PeerPack, requireRoom } from './room.js';

/** A peer's state, with its objects checked and still in quarantine. */
export interface Fetched {
  metadata: ReplicaMetadata;
  refs: [RefName, string][];
  dropMark: number;
  /** Whether the replica still has the objects that the fetched objects build on. */
  isValid(): boolean;
  admitObjects(): Promise<void>;
  /** Copies the LFS files that the replica lacks into quarantine. `admitObjects` then admits them too. */
  pullLfs(): Promise<{ changes: LfsEntry[]; lacksLfsFiles: boolean }>;
}

const PEER_WAIT_MS = 5000;
/** A coordinator tries every failed copy again within this time, unless the copy is no longer wanted. */
const FAILURE_SHOWN_MS = 2 * 3_600_000;

export interface SnapshotDeps {
  transactions: ReplicaReader;
  scratch: ScratchSpace;
}

/** Sends a peer the committed refs, and the objects that it lacks. */
export function snapshot(
  deps: SnapshotDeps,
  request: Streams['snapshot']['request'],
  exchange: Exchange<'snapshot'>,
): Promise<void> {
  const { signal } = exchange;
  const serve = async (replica: Replica, slot: Slot): Promise<void> => {
    const send = slot.sending(exchange.send);
    const { metadata, lfs: table } = replica.written;
    // Such a node would count as a current replica without having the files.
    if (table.summary && request.lfsDigest === undefined)
      throw new ComitiaError('unavailable', 'a node of release 0.1 cannot hold a repository that uses Git LFS');
    const { values } = replica.written.refs;
    // `keep` was listed at the request's state, so it may lack the values that refs have had since then.
    const since = replica.recentValues.between(request.state.generation, metadata.generation);
    const refs = await new Slices(signal).map(values, (ref) => ref);
    const isKnown = (table.summary ?? NO_LFS).digest === (request.lfsDigest ?? NO_LFS.digest);
    const lfs = isKnown ? undefined : await new Slices(signal).map(table.entries, (entry) => entry);
    const { objects } = replica;
    const isWhole = !since || !request.have;
    let pack: AsyncGenerator<Buffer> | undefined;
    try {
      // Git would miss packs that are merged while it lists the objects, so merging waits until Git's first bytes. By
      // then Git has found everything that it will send.
      const begin = async () => {
        const shared = isWhole && request.takesShared ? await objects.shared() : [];
        const names = shared.map(({ name }) => name);
        const own = (await objects.packs()).filter((name) => !names.includes(name));
        // Packs can have objects in common, so their sum could overstate the size of the copy.
        const leastBytes = isWhole ? Math.max(0, ...(await replica.packer.packSizes(own))) : 0;
        pack = isWhole
          ? replica.packer.streamEveryObject(signal, names)
          : newObjects(replica, [...refs.map(([, oid]) => oid), ...request.keep, ...since], request.have ?? [], signal);
        return { rest: pack, first: await pack.next(), dropMark: await objects.dropMark(), shared, leastBytes };
      };
      const { rest, first, dropMark, shared, leastBytes } = await (isWhole
        ? objects.merging.run(begin, signal)
        : begin());
      await send({
        facts: metadata,
        refs,
        dropMark: Math.min(dropMark, metadata.generation),
        isWhole,
        leastBytes,
        shared: shared.map(({ tips }) => tips),
        lfs,
      });
      if (!first.done) await send(first.value);
      for await (const chunk of rest) await send(chunk);
    } finally {
      await pack?.return(undefined);
    }
  };
  return deps.transactions.read(request, signal, (replica) =>
    deps.scratch.jobs.run('copy-out', replica.id, (slot) => serve(replica, slot), signal),
  );
}

/** A thin pack of the objects that are reachable from `wanted` and not from `have`. */
async function* newObjects(
  { objects, packer }: Replica,
  wanted: string[],
  have: string[],
  signal: AbortSignal,
): AsyncGenerator<Buffer> {
  const known = typesOf(await objects.find([...new Set([...wanted, ...have])]));
  const present = (oids: string[]): string[] => oids.filter((oid) => known.has(oid));
  const revisions = new Set([...present(wanted), ...present(have).map((oid) => `^${oid}`)]);
  yield* packer.streamRevisions(revisions, signal);
}

export interface TransfersDeps extends PeerFilesDeps {
  sharing: Sharing;
  onPacksAdded(repo: string): void;
}

/** The receiving side of a copy. */
export type PeerFetcher = Pick<Transfers, 'fetch'>;

type FetchRequest = Omit<Calls['copy']['request'], 'base'> & { base: State };

export class Transfers {
  /** Why the last copy of each repository failed. The oldest failure comes first. */
  readonly #failures = new Map<string, { why: string; at: number }>();

  constructor(readonly deps: TransfersDeps) {}

  /** Describes the latest of the failed copies that have not been made since. */
  problem(): string | undefined {
    for (const [repo, { at }] of this.#failures)
      if (performance.now() - at > FAILURE_SHOWN_MS) this.#failures.delete(repo);
    const [repo, failure] = [...this.#failures].at(-1) ?? [];
    const others = this.#failures.size > 1 ? `, nor ${this.#failures.size - 1} more` : '';
    return failure && `it could not copy id:${repo}${others}: ${failure.why}`;
  }

  async fetch<T>(
    replica: Replica,
    request: FetchRequest,
    signal: AbortSignal,
    install: (fetched: Fetched) => Promise<T>,
  ): Promise<T> {
    const { repo, base } = request;
    try {
      const copy = (slot: Slot): Promise<T> => this.#fetch(replica, request, slot, signal, install);
      const result = await this.deps.scratch.jobs.run('copy-in', repo, copy, signal);
      this.#failures.delete(repo);
      return result;
    } catch (caught) {
      const error = asLackOfSpace(caught);
      const isStale = (replica.condition === 'intact' ? (replica.metadata?.generation ?? 0) : 0) < base.generation;
      if (signal.aborted || !isStale) throw error;
      this.#failures.delete(repo);
      this.#failures.set(repo, { why: messageOf(error), at: performance.now() });
      throw error;
    }
  }

  async #fetch<T>(
    replica: Replica,
    { repo, base, peer, others, keep, expected }: FetchRequest,
    slot: Slot,
    signal: AbortSignal,
    install: (fetched: Fetched) => Promise<T>,
  ): Promise<T> {
    const { scratch, sharing, onPacksAdded, connect } = this.deps;
    const exists = expected.condition === 'intact';
    if (replica.isAheadOfFiles) await replica.locked(() => replica.flush());
    const have = exists && keep ? [...new Set(replica.written.refs.values.values())] : undefined;
    const table = replica.lfs;
    const client = connect(peer);
    try {
      const { digest: lfsDigest } = table.summary ?? NO_LFS;
      const request = { repo, state: base, waitMs: PEER_WAIT_MS, have, keep: keep ?? [], lfsDigest, takesShared: true };
      const stream = client.stream('snapshot', request, [], signal);
      const { value: header } = await slot.waitFor(stream.next());
      if (!header || Buffer.isBuffer(header)) throw new Error(`${peer.name} sent no refs`);
      const {
        facts: metadata,
        refs,
        dropMark = 0,
        isWhole = true,
        leastBytes = 0,
        shared = [],
        lfs,
      } = header as Exclude<Streams['snapshot']['output'], Buffer>;
      if ((await checksumInSlices(refs, metadata.head)) !== metadata.checksum) {
        throw new Error(`the refs of ${peer.name} do not match their checksum`);
      }

      requireRoom(leastBytes, await scratch.space());
      const pack = new PeerPack(slot.reading(stream as AsyncIterator<Buffer>), () => scratch.space());
      const borrows = exists ? [replica.path] : [];
      return await scratch
        .withRepository({ objectFormat: metadata.objectFormat, borrows }, async (gitDir) => {
          const quarantine = new Quarantine(gitDir, replica, exists);
          const source = { repo, state: base, peers: [peer, ...(others ?? [])] };
          const intake = { quarantine, objectFormat: metadata.objectFormat, source, slot, signal };
          const own = exists ? await replica.objects.shared() : [];
          const packs: SharedPack[] = [];
          for (const tips of shared)
            packs.push(own.find(({ key }) => key === keyOf(tips)) ?? (await sharing.stageCopy(intake, tips)));
          await replica.packer.indexPeerPack(gitDir, pack.read(), signal);
          const tips = [...new Set(refs.map(([, oid]) => oid))];
          await quarantine.lookUp(tips, signal);
          if (quarantine.kinds.size < tips.length) throw new Error(`${peer.name} sent refs without their objects`);
          let files: StagedLfsObject[] = [];
          const pullLfs = async () => {
            const changes = lfs ? await changesInSlices(table.entries, await RefMap.of(lfs)) : [];
            const objects = await filesNeeded(replica, changes);
            const { staged, lost } = await (packs[0]
              ? sharing.inTurn(
                  packs[0].key,
                  () => sharing.lfsFiles(intake, packs, objects, { verify: true }),
                  signal,
                  slot,
                )
              : slot.waitFor(pullFiles(this.deps, { ...source, objects, folder: gitDir }, signal)));
            // A coordinator of release 0.1 names no others, and tries them itself.
            if (lost[0] && !others) throw new Error(`${peer.name} has no sound file of the LFS object ${lost[0].oid}`);
            files = staged;
            return { changes, lacksLfsFiles: lost.length > 0 };
          };
          const admitObjects = async (): Promise<void> => {
            replica.valuesDuringRepack = undefined;
            const { objects } = replica;
            if ((await objects.packs()).length === 0) await objects.setDropMark(dropMark);
            // The peer may have sent objects that this replica had dropped, so the lower mark applies.
            else if (isWhole) await objects.setDropMark(Math.min(dropMark, await objects.dropMark()));
            await objects.admit(quarantine.packFolder);
            if (files.length > 0) await replica.folder.lfs.admit(files);
            onPacksAdded(repo);
          };
          const isValid = (): boolean => quarantine.isValid && !quarantine.isOutdated;
          return install({ metadata, refs, dropMark, isValid, admitObjects, pullLfs });
        })
        .catch((error: unknown) => pack.explain(error));
    } finally {
      client.close('the copy has ended');
    }
  }
}

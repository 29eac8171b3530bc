import { ComitiaError } from '../../../dist/common/errors.js';
import { Routines } from '../../../dist/common/routines.js';
import { Sharing } from '../../../dist/node/forks/sharing.js';
import { describeFork, reachableObjects } from '../../../dist/node/forks/source.js';
import { stageFork } from '../../../dist/node/forks/stage.js';
import { Maintenance } from '../../../dist/node/housekeeping/maintenance.js';
import { optimize } from '../../../dist/node/housekeeping/optimize.js';
import { IncomingObjects } from '../../../dist/node/ingest/incoming-objects.js';
import { Quarantines } from '../../../dist/node/ingest/quarantine.js';
import { stage } from '../../../dist/node/ingest/stage.js';
import { lfsHealing } from '../../../dist/node/lfs/healing.js';
import { lfsListings } from '../../../dist/node/lfs/listings.js';
import { protocolCalls } from '../../../dist/node/protocol-calls.js';
import { listRefs } from '../../../dist/node/read/listings.js';
import { Replacements } from '../../../dist/node/repair/replacements.js';
import { retentionCalls } from '../../../dist/node/repair/retention.js';
import { snapshot, Transfers } from '../../../dist/node/repair/transfers.js';
import type { Replica } from '../../../dist/node/transaction/replica.js';
import { Replicas } from '../../../dist/node/transaction/replicas.js';
import { TransactionManager } from '../../../dist/node/transaction/transaction-manager.js';
import { type Handlers, serving } from '../../../dist/rpc/channel.js';
import type { Calls, Inspection, Peer, StreamHandlers } from '../../../dist/rpc/contract.js';
import type { ForkStreams } from '../../../dist/rpc/forks.js';
import type { LfsStateCalls } from '../../../dist/rpc/lfs-state.js';
import { Disk, type DiskImage } from '../disk/disk.js';
import { SimulatedFolder } from '../disk/folder.js';
import { SimulatedJournal } from '../disk/journal.js';
import { LFS_SIZE } from '../disk/lfs.js';
import { SimulatedLfsInbox } from '../disk/lfs-inbox.js';
import { SimulatedPackChecks } from '../disk/pack-checks.js';
import { SimulatedPool } from '../disk/pool.js';
import { SimulatedScratch } from '../disk/scratch.js';
import type { World } from '../world.js';
import { channelOn, SimulatedConnection } from './connection.js';
import { Machine } from './machine.js';
import { serveStream } from './streams.js';

const UPKEEP_MS = 1000;

type ServedCalls = Pick<
  Calls,
  | keyof ReturnType<typeof protocolCalls>
  | keyof ReturnType<typeof retentionCalls>
  | keyof LfsStateCalls
  | 'listRefs'
  | 'verify'
>;
type ServedStreams = Pick<
  StreamHandlers,
  'stage' | 'optimize' | 'snapshot' | 'lfsStage' | 'lfsRead' | 'lfsPointers' | keyof ForkStreams
>;

/** Puts a node together as `startNode` does, with stand-ins for Git, the disk and the network. */
export class NodeMachine extends Machine {
  /** Earlier states of its disk. */
  readonly snapshots: DiskImage[] = [];
  readonly peer: Peer;
  readonly disk: Disk;

  constructor(world: World, name: string) {
    super(world, name);
    this.peer = { name, address: { host: name, port: 1 } };
    this.disk = new Disk(world);
  }

  protected async boot(): Promise<void> {
    const { world, disk } = this;
    const { logger, objectChecks } = world;
    const journal = new SimulatedJournal(
      disk,
      (metadata) => world.ledger.committed(this.name, metadata),
      (repo, record) => objectChecks.precommitted(this, repo, record),
    );
    const scratch = new SimulatedScratch(disk);
    const replicas = new Replicas((repo) => new SimulatedFolder(scratch, disk, repo), journal, logger);
    const lfsInbox = new SimulatedLfsInbox(disk);
    const ingest = {
      scratch,
      quarantines: new Quarantines(),
      packChecks: new SimulatedPackChecks(scratch),
      onPacksAdded() {},
      onChecked() {},
      logger,
    };
    const transactions = new TransactionManager(
      replicas,
      journal,
      (replica, proposal) => new IncomingObjects(ingest, replica, proposal),
      await journal.unresolved(),
      lfsInbox,
    );
    const parts = { ...ingest, transactions };
    const connect = (peer: Peer): SimulatedConnection => new SimulatedConnection(world.network, peer);
    const sharing = new Sharing({ scratch, lfsInbox, connect, pool: new SimulatedPool(scratch) });
    const transfers = new Transfers({ ...ingest, sharing, lfsInbox, connect });
    const replacements = new Replacements(transactions, transfers, logger);

    const calls: Handlers<ServedCalls> = {
      ...protocolCalls(transactions, replacements),
      ...retentionCalls(transactions, transfers),
      ...lfsListings(transactions),
      ...lfsHealing({ ...parts, lfsInbox, connect }),
      listRefs: (request, signal) => listRefs(parts, request, signal),
      verify: (request, signal) => transactions.read(request, signal, (replica) => this.#verify(replica, signal)),
      copy: (request, signal) =>
        replacements.copy(request, signal).finally(() => objectChecks.checkReplica(this, request.repo)),
    };
    const streams: ServedStreams = {
      ...lfsInbox.streams(transactions),
      lfsPointers: ({ revisions, mustExist, ...read }, { send, signal }) =>
        transactions.read(read, signal, async ({ id }) => {
          if (mustExist && revisions.some((revision) => !revision.startsWith('^') && !disk.has(id, revision)))
            throw new Error('it lacks a commit that is to be searched');
          await send([]);
          await disk.wait();
          const commits = world.objects.walk(revisions.filter((revision) => disk.has(id, revision.replace('^', ''))));
          const oids = commits.flatMap((commit) => world.lfsChecks.pointers.get(commit) ?? []);
          await send(oids.map((oid) => ({ oid, size: LFS_SIZE })));
        }),
      stage: (request, exchange) => stage(parts, request, exchange),
      describeFork: (request, exchange) => describeFork(parts, request, exchange),
      stageFork: (request, exchange) => stageFork({ ...parts, sharing }, request, exchange),
      reachableObjects: (request, exchange) => reachableObjects(parts, request, exchange),
      snapshot: (request, exchange) => snapshot(parts, request, exchange),
      optimize: (request, exchange) => {
        if (request.dropMark && !world.store.tables.byId(request.repo)?.replicas.includes(this.name))
          world.count('drop made by a copy before it is assigned');
        objectChecks.dropRequested(request.repo, request.dropMark ?? 0);
        return optimize(parts, request, exchange).finally(() => objectChecks.checkReplica(this, request.repo));
      },
    };
    const serve = serving<ServedCalls>(calls);
    const status = { disk: { freeBytes: 1, totalBytes: 1 }, incarnation: world.random.hex(8) };
    const ping = async () => ({ ...status, unresolved: transactions.unresolved() });
    this.accept = (socket) =>
      channelOn(socket, (method, request, signal) =>
        method === 'ping' ? ping() : this.#watch(method, socket.other.owner.name, serve(method, request, signal)),
      );
    this.acceptStream = (socket) =>
      serveStream(socket, (method, request, exchange) => {
        // The wire carries no types, here as in production.
        const answer = streams[method as keyof ServedStreams](request as never, exchange as never);
        return this.#watch(method, socket.other.owner.name, answer);
      });

    const maintenance = new Maintenance(replicas, async () => {}, logger, await journal.uncheckpointed());
    const chores = () => Promise.all([maintenance.checkpoint('due'), replicas.trim(), transactions.expireVotes()]);
    new Routines(logger).repeat('upkeep', () => UPKEEP_MS, chores);
  }

  /** Stands in for `verify`, which is only Git commands: the refs must reach no object that is missing. */
  #verify({ id, housekeeping, folderId = '', written: { refs } }: Replica, signal: AbortSignal): Promise<Inspection> {
    return housekeeping.run(async () => {
      const missing = this.world.objects.missingFrom(this.disk.folder(id).packs, refs.values.values());
      return { stamp: folderId, fault: missing && `missing object ${missing}` };
    }, signal);
  }

  async #watch(method: string, caller: string, answer: Promise<unknown>): Promise<unknown> {
    const { world } = this;
    try {
      const response = await answer;
      world.reach(method, caller);
      if (method === 'backfill') world.count('objects backfilled');
      return response;
    } catch (error) {
      world.checkError(error);
      if (error instanceof ComitiaError && error.details.reason)
        world.count(`${method} refused: ${error.details.reason}`);
      throw error;
    }
  }
}

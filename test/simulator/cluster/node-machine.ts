import { untilAborted } from '../../../dist/common/async.js';
import { ComitiaError } from '../../../dist/common/errors.js';
import { Routines } from '../../../dist/common/routines.js';
import { Maintenance } from '../../../dist/node/housekeeping/maintenance.js';
import { protocolCalls } from '../../../dist/node/protocol-calls.js';
import { listRefs } from '../../../dist/node/read/reads.js';
import { Replacements } from '../../../dist/node/repair/replacements.js';
import type { PeerFetcher } from '../../../dist/node/repair/transfers.js';
import type { RoundObjects } from '../../../dist/node/transaction/ballot.js';
import type { Replica } from '../../../dist/node/transaction/replica.js';
import { Replicas } from '../../../dist/node/transaction/replicas.js';
import { TransactionManager } from '../../../dist/node/transaction/transaction-manager.js';
import { serving } from '../../../dist/rpc/channel.js';
import type { Peer, Proposal, Read, StageRequest } from '../../../dist/rpc/contract.js';
import { INLINE } from '../../../dist/rpc/contract.js';
import { Disk, type DiskImage } from '../disk/disk.js';
import { SimulatedFolder } from '../disk/folder.js';
import { SimulatedJournal } from '../disk/journal.js';
import type { World } from '../world.js';
import { channelOn, SimulatedConnection } from './connection.js';
import { Machine } from './machine.js';

const UPKEEP_MS = 1000;

/** An object is only its ID here, and a pack is a list of IDs. */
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
    const { logger } = world;
    const journal = new SimulatedJournal(disk, (metadata) => world.ledger.committed(this.name, metadata));
    const replicas = new Replicas((repo) => new SimulatedFolder(disk, repo), journal, logger);
    const quarantines = new Set<StageRequest>();
    const incomingObjectsOf = (replica: Replica, proposal: Proposal) => incoming(quarantines, replica, proposal);
    const transactions = new TransactionManager(replicas, journal, incomingObjectsOf, await journal.unresolved());
    const transfers = { fetch: this.#fetch };
    const status = { disk: { freeBytes: 1, totalBytes: 1 }, incarnation: world.random.hex(8) };
    const serve = serving<Record<string, { request: never; response: unknown }>>({
      ...protocolCalls(transactions, new Replacements(transactions, transfers, logger)),
      listRefs: (request, signal) => listRefs({ transactions }, request, signal),
      verify: (request, signal) => transactions.read(request, signal, async ({ folderId }) => ({ stamp: folderId })),
      stage: (request, signal) => transactions.read(request, signal, () => disk.wait().then(() => ({ staged: [] }))),
      holdQuarantine: async (request: StageRequest, signal) => {
        quarantines.add(request);
        await untilAborted(signal);
        quarantines.delete(request);
      },
      snapshot: (request: Read & { keep?: string[] }, signal) =>
        transactions.read(request, signal, async (replica) => {
          const [metadata, refs] = [replica.intactMetadata(), [...replica.refs.values]];
          const kept = request.keep ?? [...(disk.folders.get(replica.id)?.objects ?? [])];
          await disk.wait();
          const objects = [...refs.map(([, oid]) => oid), ...kept];
          return {
            facts: metadata,
            refs,
            objects: objects.filter((oid) => (replica.folder as SimulatedFolder).has(oid)),
          };
        }),
    });
    const ping = () => ({ ...status, unresolved: transactions.unresolved() });
    this.accept = (socket) =>
      channelOn(socket, (method, request, signal) =>
        method === 'ping'
          ? (ping() as never)
          : this.#watch(method, socket.other.owner.name, serve(method, request, signal)),
      );

    const maintenance = new Maintenance(replicas, async () => {}, logger);
    const chores = () => Promise.all([maintenance.checkpoint(), replicas.trim(), transactions.expireVotes()]);
    new Routines(logger).repeat('upkeep', () => UPKEEP_MS, chores);
  }

  async #watch(method: string, caller: string, answer: Promise<unknown>): Promise<unknown> {
    const { world } = this;
    try {
      const response = await answer;
      world.reach(method, caller);
      return response;
    } catch (error) {
      world.checkError(error);
      if (error instanceof ComitiaError && error.details.reason)
        world.count(`${method} refused: ${error.details.reason}`);
      throw error;
    }
  }

  readonly #fetch: PeerFetcher['fetch'] = async (replica, { repo, base, peer, keep, expected }, signal, install) => {
    const { folderId, folder } = replica;
    const connection = new SimulatedConnection(this.world.network, peer);
    try {
      const request = { repo, state: base, waitMs: 5000, keep };
      const {
        facts: metadata,
        refs,
        objects,
      } = (await connection.call('snapshot' as never, request as never, signal)) as {
        facts: ReturnType<Replica['intactMetadata']>;
        refs: [string, string][];
        objects: string[];
      };
      if (refs.some(([, oid]) => !objects.includes(oid))) throw new Error('it sent refs without their objects');
      await this.disk.wait();
      const isValid = () => expected.condition !== 'intact' || replica.folderId === folderId;
      return await install({
        metadata,
        refs,
        dropMark: 0,
        isValid,
        admitObjects: () => (folder as SimulatedFolder).admit(objects),
      });
    } finally {
      connection.close('the copy has ended');
    }
  };
}

/** Stands in for `IncomingObjects`. */
function incoming(
  quarantines: Set<StageRequest>,
  replica: Replica,
  { subtransactions, inline }: Proposal,
): RoundObjects {
  const folder = replica.folder as SimulatedFolder;
  const inlined = inline?.packs.join(' ').split(' ') ?? [];
  const objectsIn = (id: string | undefined) => {
    if (id === undefined) return [];
    if (id === INLINE) return inlined;
    const held = [...quarantines].find(({ quarantine }) => quarantine === id);
    if (!held) throw new ComitiaError('unavailable', 'it no longer has the pack');
    return held.tips;
  };
  return {
    mustBeStaged: false,
    async lookUp() {
      await folder.disk.wait();
      return (oid, id) => (folder.has(oid) || objectsIn(id).includes(oid) ? 'commit' : undefined);
    },
    isAncestor: async () => false,
    moveIn(verdicts) {
      const accepted = subtransactions.flatMap(({ quarantine }, index) =>
        objectsIn(quarantine).filter((oid) => verdicts[index]?.effect?.updates.some((update) => update.new === oid)),
      );
      return folder.admit(accepted);
    },
    release() {},
  };
}

import { randomUUID } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { join, resolve as resolvePath } from 'node:path';
import type { Logger } from 'pino';
import { deferred, withEither } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { ifAbsent } from '../common/files.js';
import type { Address, Listener, Tls } from '../common/network.js';
import { Routines } from '../common/routines.js';
import { VERSION } from '../common/version.js';
import { checkGitVersion } from '../git/run.js';
import { RpcClient } from '../rpc/client.js';
import type { CallHandlers, Peer, StreamHandlers } from '../rpc/contract.js';
import { createRpcServer } from '../rpc/server.js';
import { PROTOCOL_VERSION } from '../rpc/wire.js';
import { command } from './commands/command.js';
import { download } from './commands/download.js';
import { contentCalls, contentStreams } from './content/handlers.js';
import { Pool } from './forks/pool.js';
import { withPoolChecks } from './forks/pool-checks.js';
import { Sharing } from './forks/sharing.js';
import { describeFork, reachableObjects } from './forks/source.js';
import { stageFork } from './forks/stage.js';
import { Maintenance } from './housekeeping/maintenance.js';
import { mergePacks } from './housekeeping/merge.js';
import { optimize } from './housekeeping/optimize.js';
import { TreeDepths } from './ingest/depth-walk.js';
import { IncomingObjects } from './ingest/incoming-objects.js';
import { GitPackChecks } from './ingest/pack-checks.js';
import { PackIndexers } from './ingest/pack-indexer.js';
import { Quarantines } from './ingest/quarantine.js';
import { stage } from './ingest/stage.js';
import { lfsHealing } from './lfs/healing.js';
import { LfsInbox } from './lfs/inbox.js';
import { lfsListings } from './lfs/listings.js';
import { lfsPointers } from './lfs/pointers.js';
import { lfsStreams } from './lfs/streams.js';
import { NodeMonitor } from './monitor.js';
import { checkContent } from './policy/check.js';
import { Hooks } from './policy/hooks.js';
import { protocolCalls } from './protocol-calls.js';
import { listRefs, refPages, searchRefs } from './read/listings.js';
import { resolve, uploadPack } from './read/reads.js';
import { Replacements } from './repair/replacements.js';
import { retentionCalls } from './repair/retention.js';
import { snapshot, Transfers } from './repair/transfers.js';
import { verify } from './repair/verify.js';
import { DiskWatch } from './storage/disk-watch.js';
import { Folder, hasFolder } from './storage/folder.js';
import { Journal, journalFiles } from './storage/journal.js';
import { ObjectMemory } from './storage/objects.js';
import { Scratch } from './storage/scratch.js';
import { Replicas } from './transaction/replicas.js';
import { TransactionManager } from './transaction/transaction-manager.js';

export interface NodeOptions {
  name: string;
  dir: string;
  listen: Address;
  /** The node sends the first of these cluster secrets, and accepts any of them, so that secrets can be rotated. */
  secrets: string[];
  tls: Tls;
  gitProcesses: number;
  gitQueue: number;
  /** Nodes that can fail together name the same zone. */
  zone: string | undefined;
  /** When the disk has less free space than this, the node takes part in no write. */
  minFreeBytes: number;
  /** The folder of the programs that policies may name as hooks. */
  hookDir: string | undefined;
  hookTimeoutMs: number;
  logger: Logger;
}

export interface RunningNode extends Listener {
  /** Resolves if the node can no longer make writes durable. The process must then exit at once. */
  failed: Promise<Error>;
}

const UPKEEP_MS = 1000;

export async function startNode(options: NodeOptions): Promise<RunningNode> {
  const { name, zone, secrets, tls, logger } = options;
  const dir = resolvePath(options.dir);
  const gitVersion = await checkGitVersion();
  if (!(await stat(dir).catch(ifAbsent))?.isDirectory()) {
    throw new Error(`the folder ${dir} does not exist: mount its disk, or create it to start this node empty`);
  }
  if (options.hookDir !== undefined && !(await stat(options.hookDir).catch(ifAbsent))?.isDirectory()) {
    throw new Error(`the folder ${options.hookDir} does not exist (--hook-dir)`);
  }
  const journalPath = join(dir, 'journal.db');
  const journal = await Journal.open(journalPath, name);
  const journalInodes = await Promise.all(
    journalFiles(journalPath).map(async (path) => ({ path, ...(await stat(path)) })),
  );

  const memory = new ObjectMemory();
  const replicas = new Replicas(
    (repo) => new Folder(dir, repo, memory, logger),
    journal,
    logger,
    (repo) => hasFolder(dir, repo),
  );
  const scratch = new Scratch(dir, options, logger);
  const quarantines = new Quarantines();
  const lfsInbox = new LfsInbox(scratch);
  const maintenance = new Maintenance(
    replicas,
    (replica, signal) => mergePacks(scratch, replica, signal),
    logger,
    await journal.uncheckpointed(),
  );
  const onPacksAdded = (repo: string): void => maintenance.notePacks(repo);
  const packIndexers = new PackIndexers(dir);
  const packChecks = new GitPackChecks(packIndexers, new TreeDepths());
  const disk = new DiskWatch(dir, options.minFreeBytes, logger);
  const onChecked = (repo: string, undecided?: string): void => monitor.packsChecked(repo, undecided);
  const ingest = { quarantines, packChecks, onPacksAdded, onChecked, logger };
  const transactions = new TransactionManager(
    replicas,
    journal,
    (replica, proposal) => new IncomingObjects(ingest, replica, proposal),
    await journal.unresolved(),
    lfsInbox,
  );
  const connect = (peer: Peer): RpcClient => new RpcClient(peer, { clusterId: journal.clusterId, secrets, tls });
  const pool = new Pool(dir, scratch, logger);
  const sharing = new Sharing({ scratch, connect, lfsInbox, pool });
  const transfers = new Transfers({ scratch, connect, sharing, onPacksAdded, lfsInbox });
  // A node that stops waits for its clients' work, but this signal cancels verification and repacking.
  const stop = new AbortController();
  await Promise.all([scratch.clear(), packIndexers.clear(), disk.check()]);

  const constants = { version: VERSION, protocol: PROTOCOL_VERSION, gitVersion, incarnation: randomUUID(), zone };
  const ping: CallHandlers['ping'] = async () => ({
    ...constants,
    ...disk.status,
    repairProblem: transfers.problem(),
    stopping: stop.signal.aborted,
    clusterId: journal.clusterId,
    unresolved: transactions.unresolved(),
  });

  const hooks = new Hooks({
    node: name,
    dir: options.hookDir,
    timeoutMs: options.hookTimeoutMs,
    scratch,
    onEnd: (run) => monitor.hookEnded(run),
  });

  // Each handler declares which of these parts it uses.
  const parts = { hooks, transactions, scratch, quarantines, packChecks, connect, pool, sharing, logger };
  const monitor: NodeMonitor = new NodeMonitor(name, { hooks, scratch, replicas, transactions, logger });
  const { verifyLfs, sweepLfs } = lfsHealing({ ...parts, lfsInbox });
  const checks = withPoolChecks(parts, { verify: (request, signal) => verify(parts, request, signal), verifyLfs });
  const calls: CallHandlers = {
    ...protocolCalls(transactions, new Replacements(transactions, transfers, logger)),
    ...retentionCalls(transactions, transfers),
    ...contentCalls(parts),
    ...lfsListings(transactions),
    sweepLfs,
    verifyLfs: (request, signal) => withEither([signal, stop.signal], (either) => checks.verifyLfs(request, either)),
    listRefs: (request, signal) => listRefs(parts, request, signal),
    searchRefs: (request, signal) => searchRefs(parts, request, signal),
    resolve: (request, signal) => resolve(parts, request, signal),
    verify: (request, signal) => withEither([signal, stop.signal], (either) => checks.verify(request, either)),
    ping,
    metrics: () => monitor.collect(),
  };
  const streams: StreamHandlers = {
    ...contentStreams(parts),
    ...lfsStreams(dir, lfsInbox, transactions),
    stage: (request, exchange) => stage(parts, request, exchange),
    describeFork: (request, exchange) => describeFork(parts, request, exchange),
    stageFork: (request, exchange) => stageFork(parts, request, exchange),
    reachableObjects: (request, exchange) => reachableObjects(parts, request, exchange),
    lfsPointers: (request, exchange) => lfsPointers(parts, request, exchange),
    refPages: (request, exchange) => refPages(parts, request, exchange),
    uploadPack: (request, exchange) => uploadPack(parts, request, exchange),
    optimize: (request, exchange) =>
      withEither([exchange.signal, stop.signal], (signal) => optimize(parts, request, { ...exchange, signal })),
    snapshot: (request, exchange) => snapshot(parts, request, exchange),
    command: (request, exchange) => command(parts, request, exchange),
    checkContent: (request, exchange) => checkContent(parts, request, exchange),
    download: (request, exchange) => download(parts, request, exchange),
  };

  const admit = async (cluster: string, meant: string): Promise<void> => {
    if (meant !== encodeURIComponent(name))
      throw new ComitiaError('unavailable', `it is the node ${name}`, { reason: 'foreign' });
    if (cluster !== '') await journal.join(cluster);
  };
  const server = createRpcServer({
    calls,
    streams,
    secrets,
    admit,
    onEnd(call) {
      monitor.callEnded(call);
      if (call.isUnforeseen) disk.probeSoon();
    },
    explain: (error) => disk.explain(error),
  });
  const address = await server.listen(options.listen, tls).catch(async (error: unknown) => {
    await journal.close();
    throw error;
  });

  const failed = deferred<Error>();
  const routines = new Routines(logger);
  const everySecond = (routine: string, task: () => Promise<void>): void =>
    routines.repeat(routine, () => UPKEEP_MS, task);
  everySecond('checkpoint', () => maintenance.checkpoint('due'));
  everySecond('merging packs', () => maintenance.mergePacks(routines.signal));
  everySecond('sweeping shared packs', () => pool.sweep());
  everySecond('closing replicas', () => replicas.trim());
  everySecond('expiring votes', () => transactions.expireVotes());
  everySecond('watching the disk', () => disk.check());
  everySecond('watching the journal', async () => {
    // The journal would go on writing to a file that has been deleted.
    for (const { path, ino } of journalInodes) {
      if ((await stat(path).catch(ifAbsent))?.ino === ino) continue;
      failed.resolve(new Error(`${path} was removed or replaced while the node was running`));
    }
  });

  const close = async (): Promise<void> => {
    stop.abort(new ComitiaError('unavailable', 'it is stopping', { reason: 'unreachable' }));
    await server.close(() => replicas.open().some(({ round }) => round));
    await routines.stop();
    await maintenance.checkpoint('all');
    await Promise.all(replicas.open().map((replica) => replica.folder.close()));
    await packIndexers.clear();
    await journal.close();
  };
  return { address, close, failed: failed.promise };
}

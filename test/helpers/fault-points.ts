/**
 * Every method of the product at which a test may set a trap. The compiler checks each entry against the source, so a
 * misspelt or renamed class or method does not compile. A module is loaded only when a trap is set in it.
 */

/** Node's own file functions, as if they were a class, for the steps inside one method of the product. */
const files = async () => ({ Files: { prototype: (await import('node:fs/promises')).default } });

const TABLE = {
  ...pointsOf(files, 'Files', ['rename']),
  ...pointsOf(() => import('../../dist/common/async.js'), 'Condition', ['wait']),
  ...pointsOf(() => import('../../dist/common/byte-reader.js'), 'ByteReader', ['run']),
  ...pointsOf(() => import('../../dist/common/fresh-reads.js'), 'FreshReads', ['get']),
  ...pointsOf(() => import('../../dist/coordinator/cluster/node-link.js'), 'NodeLink', ['call', 'stream']),
  ...pointsOf(() => import('../../dist/coordinator/cluster/node-registry.js'), 'NodeRegistry', ['refresh']),
  ...pointsOf(() => import('../../dist/coordinator/coordinator.js'), 'Coordinator', ['checkReady']),
  ...pointsOf(() => import('../../dist/coordinator/events/log-watch.js'), 'LogWatch', ['wait']),
  ...pointsOf(() => import('../../dist/coordinator/housekeeping/housekeeping.js'), 'Housekeeping', ['optimize']),
  ...pointsOf(() => import('../../dist/coordinator/objects/spool.js'), 'Spool', ['read', 'whole', 'worthStaging']),
  ...pointsOf(() => import('../../dist/coordinator/lfs/staged-object.js'), 'StagedObject', ['stage']),
  ...pointsOf(() => import('../../dist/coordinator/objects/staged-pack.js'), 'StagedPack', ['stage']),
  ...pointsOf(() => import('../../dist/coordinator/recovery/rollback-guard.js'), 'StoreRollbackGuard', [
    'check',
    'recover',
  ]),
  ...pointsOf(() => import('../../dist/coordinator/repair/reconciler.js'), 'Reconciler', ['check']),
  ...pointsOf(() => import('../../dist/coordinator/write/forwarding.js'), 'Forwarding', ['send']),
  ...pointsOf(() => import('../../dist/coordinator/write/round.js'), 'Round', ['commit', 'precommit', 'vote']),
  ...pointsOf(() => import('../../dist/coordinator/write/router.js'), 'WriteRouter', ['submit']),
  ...pointsOf(() => import('../../dist/coordinator/write/write-queue.js'), 'WriteQueue', ['add']),
  ...pointsOf(() => import('../../dist/coordinator/write/writer.js'), 'Writer', ['gatherQuorum', 'runRound', 'submit']),
  ...pointsOf(() => import('../../dist/database/sqlite.js'), 'Sqlite', ['updateThenInsert']),
  ...pointsOf(() => import('../../dist/node/housekeeping/maintenance.js'), 'Maintenance', ['checkpoint', 'mergePacks']),
  ...pointsOf(() => import('../../dist/node/ingest/incoming-objects.js'), 'IncomingObjects', ['lookUp']),
  ...pointsOf(() => import('../../dist/node/ingest/quarantine.js'), 'Quarantine', ['lookUp']),
  ...pointsOf(() => import('../../dist/node/ingest/quarantine.js'), 'Quarantines', ['offer']),
  ...pointsOf(() => import('../../dist/node/lfs/file-writer.js'), 'FileWriter', ['write']),
  ...pointsOf(() => import('../../dist/node/lfs/files.js'), 'LfsFiles', ['admit']),
  ...pointsOf(() => import('../../dist/node/lfs/inbox.js'), 'LfsInbox', ['receive']),
  ...pointsOf(() => import('../../dist/node/policy/file-rules.js'), 'FileRules', ['apply']),
  ...pointsOf(() => import('../../dist/node/repair/replacements.js'), 'Replacements', [
    'copy',
    'getReplicaState',
    'promote',
  ]),
  ...pointsOf(() => import('../../dist/node/storage/disk-watch.js'), 'DiskWatch', ['check']),
  ...pointsOf(() => import('../../dist/node/storage/folder.js'), 'Folder', ['clearLocks', 'init']),
  ...pointsOf(() => import('../../dist/node/storage/git-slots.js'), 'GitSlots', ['run']),
  ...pointsOf(() => import('../../dist/node/storage/journal.js'), 'Journal', [
    'checkpoint',
    'commit',
    'install',
    'precommit',
  ]),
  ...pointsOf(() => import('../../dist/node/storage/objects.js'), 'Objects', ['admit', 'peel', 'remove']),
  ...pointsOf(() => import('../../dist/node/storage/ref-files.js'), 'RefFiles', [
    'dropLooseFiles',
    'rewrite',
    'update',
  ]),
  ...pointsOf(() => import('../../dist/node/storage/scratch.js'), 'Scratch', ['withRepository']),
  ...pointsOf(() => import('../../dist/node/transaction/replica.js'), 'Replica', ['apply', 'betweenRounds']),
  ...pointsOf(() => import('../../dist/node/transaction/replicas.js'), 'Replicas', ['inventory']),
  ...pointsOf(() => import('../../dist/rpc/socket-stream.js'), 'SocketStream', ['send']),
  ...pointsOf(() => import('../../dist/node/transaction/transaction-manager.js'), 'TransactionManager', [
    'commit',
    'fenceAndReport',
    'precommit',
    'read',
    'readRefs',
    'vote',
  ]),
  ...pointsOf(() => import('../../dist/protocol/ref-table.js'), 'RefTable', ['under']),
  ...pointsOf(() => import('../../dist/store/credentials.js'), 'Credentials', ['add', 'revoke', 'revokeDescendants']),
  ...pointsOf(() => import('../../dist/store/deliveries.js'), 'Deliveries', [
    'announce',
    'backlogs',
    'entryOf',
    'unannounced',
  ]),
  ...pointsOf(() => import('../../dist/store/maintenance.js'), 'StoreMaintenance', ['claimVerification', 'purge']),
  ...pointsOf(() => import('../../dist/store/sql-store.js'), 'SqlStore', [
    'answer',
    'byName',
    'decide',
    'log',
    'logBytes',
    'ping',
    'roundAt',
  ]),
  ...pointsOf(() => import('../../dist/store/feed.js'), 'Feed', ['append']),
  ...pointsOf(() => import('../../dist/coordinator/events/feed-watch.js'), 'FeedWatch', ['wait']),
  ...pointsOf(() => import('../../dist/store/webhooks.js'), 'Webhooks', ['remove']),
  ...pointsOf(() => import('../../dist/voting/transaction.js'), 'Transaction', ['vote']),
};

type Table = typeof TABLE;
type Points = { [Class in keyof Table]: { [Method in Table[Class]['methods'][number]]: `${Class}.${Method}` } };
export type FaultPoint = { [Class in keyof Points]: Points[Class][keyof Points[Class]] }[keyof Points];
export type Method = (this: unknown, ...args: unknown[]) => unknown;

type MethodsOf<Class> = Class extends { prototype: infer Instance }
  ? { [Key in keyof Instance]: Instance[Key] extends (...args: never[]) => unknown ? Key : never }[keyof Instance]
  : never;

interface Row<Name extends string> {
  methods: Name[];
  loadPrototype(): Promise<Record<string, Method | undefined>>;
}

function pointsOf<Module, Class extends keyof Module & string, Name extends MethodsOf<Module[Class]> & string>(
  load: () => Promise<Module>,
  className: Class,
  methods: Name[],
) {
  const loadPrototype = async () => ((await load())[className] as { prototype: unknown }).prototype;
  return { [className]: { methods, loadPrototype } } as Record<Class, Row<Name>>;
}

function unknownPoint(name: string): Error {
  return new Error(`${name} is not a fault point. Add it to test/helpers/fault-points.ts.`);
}

/** The tests are JavaScript, where a misspelt name would otherwise be `undefined`. */
function refusingUnknown(prefix: string, entries: [string, unknown][]): object {
  return new Proxy(Object.fromEntries(entries), {
    get(target, key) {
      if (typeof key === 'string' && !(key in target)) throw unknownPoint(prefix + key);
      return Reflect.get(target, key);
    },
  });
}

/** The table as tests use it, for example `POINTS.Journal.commit`. */
export const POINTS = refusingUnknown(
  '',
  Object.entries(TABLE).map(([className, { methods }]) => {
    const points = methods.map((method): [string, string] => [method, `${className}.${method}`]);
    return [className, refusingUnknown(`${className}.`, points)];
  }),
) as Points;

/** Finds a point's row in the table, and throws if it has none. */
export function lookUp(point: FaultPoint) {
  const [className = '', method = ''] = String(point).split('.');
  const row = (TABLE as Record<string, Row<string> | undefined>)[className];
  if (!row?.methods.includes(method)) throw unknownPoint(point);
  return { method, loadPrototype: row.loadPrototype };
}

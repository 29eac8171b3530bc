import { chmodSync, cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { SECRET } from '../helpers/cluster.js';
import { run } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

export const MAIN = 'refs/heads/main';

export const write = (cluster, path, ref, value, old) =>
  cluster.api('POST', `${path}/refs`, { updates: [{ ref, new: value, old }] });

/** Starts the node again on an empty folder. */
export async function wipe(node) {
  await node.kill();
  rmSync(node.dir, { recursive: true });
  mkdirSync(node.dir);
  await node.start();
}

/** Copies the folder of a node, which is left stopped. Returns the way to put it back, which also leaves it stopped. */
export async function snapshotNode(node) {
  await node.kill('SIGTERM');
  const copy = `${node.dir}-snapshot`;
  rmSync(copy, { recursive: true, force: true });
  cpSync(node.dir, copy, { recursive: true });
  return async () => {
    await node.kill();
    rmSync(node.dir, { recursive: true });
    cpSync(copy, node.dir, { recursive: true });
  };
}

export function removeSqlite(path) {
  for (const suffix of ['', '-wal', '-shm']) rmSync(path + suffix, { force: true });
}

/** Backs the SQLite store up. Returns the way to put it back, which leaves the coordinator stopped. */
export async function snapshotSqlite({ coordinator, store }) {
  const copy = (from, to) => {
    removeSqlite(to);
    for (const suffix of ['', '-wal']) if (existsSync(from + suffix)) cpSync(from + suffix, to + suffix);
  };
  await coordinator.kill('SIGTERM');
  copy(store, `${store}.backup`);
  await coordinator.start();
  return async () => {
    await coordinator.kill();
    copy(`${store}.backup`, store);
  };
}

/** Flips a byte of the replica's largest pack: the middle one, unless `offset` is given. */
export function damagePack(replica, offset) {
  const folder = join(replica.dir, 'objects/pack');
  const [{ path, bytes }] = readdirSync(folder)
    .filter((file) => file.endsWith('.pack'))
    .map((file) => ({ path: join(folder, file), bytes: readFileSync(join(folder, file)) }))
    .sort((a, b) => b.bytes.length - a.bytes.length);
  bytes[offset ?? bytes.length >> 1] ^= 0xff;
  chmodSync(path, 0o644);
  writeFileSync(path, bytes);
}

/** The folders that a node has set aside for a repository. */
export function setAside(node, id) {
  const folder = join(node.dir, 'set-aside');
  return (existsSync(folder) ? readdirSync(folder) : [])
    .filter((name) => name.startsWith(id))
    .map((name) => join(folder, name));
}

/** Waits by the disk alone, since asking the cluster about a repository would start its repair. */
export const untilOnDisk = (replica, ref, oid) =>
  until(`${replica.dir} has ${ref}`, async () => (await replica.git('rev-parse', ref)) === oid);

export function rebuild(cluster, ...args) {
  const nodes = cluster.nodes.map(({ name, address }) => `--node=${name}=${address}`);
  const env = { COMITIA_CLUSTER_SECRET: SECRET, COMITIA_STORE: cluster.store };
  return cluster.cli('store', 'rebuild', ...nodes, ...args, { env });
}

/** Changes the journal of a node that is not running. Closing the journal first moves its log into its tables. */
export async function editJournal(node, statement, parameter) {
  const script = `
    import Database from 'libsql';
    import { Journal } from '../../dist/node/storage/journal.js';
    const [path, name, statement, parameter] = process.argv.slice(1);
    await (await Journal.open(path, name)).close();
    if (new Database(path).prepare(statement).run(parameter).changes === 0) throw new Error('no row has changed');`;
  const args = ['--input-type=module', '-e', script, join(node.dir, 'journal.db'), node.name, statement, parameter];
  expect(await run(process.execPath, args, { cwd: import.meta.dirname })).toMatchObject({ code: 0 });
}

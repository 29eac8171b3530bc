import { randomBytes } from 'node:crypto';
import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Repo } from '../helpers/git.js';
import { clientOf, commitPointer, newObject, upload } from '../lfs/state-harness.js';

export const author = { name: 'Test', email: 'test@example.com' };
export const TEMPLATE_BYTES = 400_000;
let count = 0;

export const errorOf = (promise) =>
  promise.then(
    () => 'no error',
    (error) => error,
  );

/** A repository whose `main` has a large file and an LFS object of the same size, and whose branch `secret` has more. */
export async function template(cluster, ...initOptions) {
  const name = `template-${++count}`;
  const client = clientOf(cluster.coordinator);
  const local = await Repo.init(cluster.dir, ...initOptions);
  const [object, hidden] = [newObject(TEMPLATE_BYTES), newObject()];
  await local.commit(randomBytes(TEMPLATE_BYTES), 'noise');
  const main = await commitPointer(local, object);
  await local.git('tag', '-m', 'First', 'v1');
  await local.git('checkout', '-q', '-b', 'secret');
  const secret = await commitPointer(local, hidden, 'secret');
  await local.git('checkout', '-q', 'main');
  await local.git('push', '-q', cluster.gitUrl(name), 'refs/*:refs/*');
  for (const each of [object, hidden]) await upload(client, name, each);
  await cluster.committed(name);
  const fork = (fields, options) => client.fork(name, { name: `${name}-fork-${++count}`, ...fields }, options);
  return { name, local, main, secret, object, hidden, fork, refs: await local.refs() };
}

/** The files below a node's folder that have about the template's size or more, counting each file once. */
export function largeFiles({ dir }) {
  const paths = ['repositories', 'shared', 'quarantine', 'set-aside']
    .filter((folder) => existsSync(join(dir, folder)))
    .flatMap((folder) => readdirSync(join(dir, folder), { recursive: true }).map((path) => join(dir, folder, path)));
  const stats = paths.flatMap((path) => statSync(path, { throwIfNoEntry: false }) ?? []);
  return new Set(stats.filter(({ size }) => size >= TEMPLATE_BYTES).map(({ ino }) => ino)).size;
}

export const objectsOf = async (repo) =>
  (await repo.git('cat-file', '--batch-all-objects', '--batch-check=%(objectname)')).split('\n');

export const reachedFrom = async (repo, ...revisions) =>
  (await repo.git('rev-list', '--objects', '--no-object-names', ...revisions)).split('\n').sort();

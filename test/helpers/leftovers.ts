import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import type { Cluster, StorageNode } from './cluster.js';
import type { Refs, Repo } from './git.js';
import { openFiles, processes } from './processes.js';
import { until } from './wait.js';

const LONG_LIVED = / cat-file | check-packs ?$/;

/** The command lines of the nodes' children, and of orphans in their folders, but for the long-lived ones. */
export function gitJobs({ nodes }: Cluster): string[] {
  return processes()
    .filter(({ parent, cwd }) => nodes.some((node) => node.pid === parent || cwd.startsWith(`${node.dir}/`)))
    .map(({ command }) => command)
    .filter((command) => !LONG_LIVED.test(command));
}

export function untilRunning(cluster: Cluster, subcommand: string, count = 1) {
  const running = () => gitJobs(cluster).filter((command) => command.includes(` ${subcommand} `));
  return until(`${count} of git ${subcommand} run`, () => running().length >= count);
}

/** The folders of pack indexers are kept for the next round, but must be empty. */
function packsInTrays({ dir }: StorageNode): string[] {
  const trays = join(dir, 'trays');
  return existsSync(trays)
    ? readdirSync(trays, { recursive: true, encoding: 'utf8' }).filter((file) => file.includes('/pack/'))
    : [];
}

/** Waits until no process, pack in transit, quarantine or lock is left. */
export async function nothingLeft(cluster: Cluster): Promise<void> {
  await until('no Git process or pack in transit is left', () => {
    const open = openFiles(cluster.coordinator.pid);
    const left = [
      ...gitJobs(cluster),
      ...open.filter((file) => file.includes('.pack')),
      ...cluster.nodes.flatMap(packsInTrays),
    ];
    if (left.length > 0) throw new Error(left.join('\n'));
    return true;
  });
  await cluster.tidy();
}

/** The generation, and the refs and objects on the disk of each replica. */
export async function contentsOf(cluster: Cluster, name: string) {
  const replicas = await cluster.settled(name);
  const read = async (replica: Repo) => ({
    refs: await replica.refs(),
    objects: await replica.git('cat-file', '--batch-all-objects', '--batch-check'),
  });
  const { generation } = await cluster.listed(name);
  return { generation, replicas: await Promise.all(replicas.map(read)) };
}

/** Runs `action`, and checks that it changed nothing in the repository and left nothing behind. */
export async function harmless(cluster: Cluster, name: string, action: () => unknown): Promise<void> {
  const before = await contentsOf(cluster, name);
  await action();
  await nothingLeft(cluster);
  expect(await contentsOf(cluster, name)).toEqual(before);
}

/** A client's fault is never a server's error. */
export function errorsLogged({ coordinator, nodes }: Cluster) {
  return [coordinator, ...nodes].flatMap((server) => server.logs.filter((entry) => !(entry.level < 50)));
}

/** Checks that every replica has exactly these refs, and passes `git fsck`. */
export async function expectReplicas(cluster: Cluster, name: string, refs: Refs): Promise<void> {
  const replicas = await cluster.settled(name);
  const read = async (replica: Repo) => ({ refs: await replica.refs(), fsck: await replica.fsck() });
  const found = await Promise.all(replicas.map(read));
  expect(found.map((replica) => replica.refs)).toEqual([refs, refs, refs]);
  expect(found.map((replica) => replica.fsck)).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
}

/** The steps of a rolling upgrade, as docs/cluster.md gives them. */

import { randomBytes } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Repo, ZERO } from '../helpers/git.js';
import { BIN } from '../helpers/server.js';
import { until } from '../helpers/wait.js';
import { AUTHOR, MAIN, refsOf } from './site.js';

/**
 * The first node to be upgraded can be repaired only from old nodes. The last, restarted once before its turn, is an
 * old node that can be repaired only from new ones.
 */
export async function upgradeNodes(site, load) {
  const [first, second, last] = site.cluster.nodes;
  await restartNode(site, load, first, BIN, { losesReplica: true });
  await useEveryKindOfWrite(site);
  await restartNode(site, load, second, BIN);
  await restartNode(site, load, last, site.release.bin, { losesReplica: true });
  await restartNode(site, load, last, BIN);
}

export async function upgradeCoordinators(site, load) {
  const [first, second] = site.coordinators;
  await restartCoordinator(site, load, first, BIN);
  if (second) {
    // The store is migrated by now. As long as migrations only add to it, the release can still start on it.
    await restartCoordinator(site, load, second, site.release.bin);
    await useEveryKindOfWrite(site, first, second);
    await useEveryKindOfWrite(site, second, first);
    await restartCoordinator(site, load, second, BIN);
  } else if (site.cluster.nodes.some((node) => node.bin !== BIN)) {
    await useEveryKindOfWrite(site);
  }
}

function statusOf({ cluster }, coordinator) {
  return cluster.ok('GET', '/cluster?fresh=true', undefined, {}, coordinator);
}

async function terminate(server) {
  expect(await server.kill('SIGTERM'), `the exit of ${server.name}`).toEqual([0, null]);
}

async function restartCoordinator(site, load, coordinator, bin) {
  await load.progress(async () => {
    load.beginOutage();
    await terminate(coordinator);
  });
  coordinator.bin = bin;
  await coordinator.start();
  for (const asked of site.coordinators) {
    await until('status lists every coordinator and node', async () => {
      const { coordinators, nodes } = await statusOf(site, asked);
      return coordinators.length === site.coordinators.length && nodes.every((node) => node.healthy);
    });
    expect(await site.advertisedOverSsh('team/app', asked)).toContain(MAIN);
  }
  load.endOutage();
}

/** Writes go on while the node is down, so it always has to catch up. */
async function restartNode(site, load, node, bin, { losesReplica = false } = {}) {
  const { cluster, admin } = site;
  const { replicas } = await admin.repository('team/library');
  await load.progress(async () => {
    await until(`${node.name} is safe to stop`, async () => {
      const { nodes } = await statusOf(site, cluster.coordinator);
      return nodes.find(({ name }) => name === node.name).safeToStop;
    });
    await terminate(node);
  });
  if (losesReplica) rmSync(join(node.dir, replicas[0].path), { recursive: true });
  await load.progress();
  node.bin = bin;
  await node.start();
  for (const name of ['team/app', 'team/sha256', 'team/library']) await cluster.settled(name);
  if (losesReplica) await expectOnEveryDisk(cluster, 'team/library', site.backup.contents['team/library'].refs);
}

let scratchRepositories = 0;

/**
 * The life of a repository, with the requests that the load does not make. The coordinator `creator` becomes its
 * writer, and `other` is asked for the rest. No replica may need a repair: a node that disagreed would be outvoted, and
 * the write would succeed all the same.
 */
async function useEveryKindOfWrite(site, creator = site.cluster.coordinator, other = creator) {
  const { cluster, coordinators } = site;
  const name = `team/scratch-${++scratchRepositories}`;
  const client = site.client({ url: `http://${other.address}` });
  const local = await Repo.init(cluster.dir);
  await local.commit('small');
  await local.git('push', site.gitUrl(name, creator), 'main');
  await local.commit(randomBytes(2_000_000), 'large');
  await local.git('push', site.gitUrl(name, other), 'main');

  // These requests, their answers and their log entries are too large for one message between new processes.
  const many = Array.from({ length: 2100 }, (_, index) => `refs/many/${'x'.repeat(200)}-${index}`);
  const setMany = (value) =>
    client.writeRefs(
      name,
      many.map((ref) => ({ ref, new: value })),
    );
  await setMany('main');
  expect((await client.refs(name, { prefix: 'refs/many/' })).refs).toHaveLength(many.length);
  await setMany(ZERO);
  expect((await client.log(name)).entries.at(-1).updates).toHaveLength(many.length);

  await client.setProtections(name, [{ pattern: MAIN }]);
  expect((await local.try('push', '--force', site.gitUrl(name, other), 'main~:main')).stderr).toMatch(/protected/);
  expect(await client.git(name, { args: ['branch', 'topic', 'main'] })).toMatchObject({ exitCode: 0 });
  await client.commit(name, { branch: 'topic', message: 'Add', author: AUTHOR, files: [{ path: 'a', content: 'A' }] });
  const { commit } = await client.merge(name, { branch: 'main', from: 'topic', author: AUTHOR });
  const { id } = await client.updateRepository(name, { name: `${name}-renamed`, defaultBranch: 'topic' });
  await client.deleteRepository(`id:${id}`);
  await client.restoreRepository(`id:${id}`, { name });
  await client.optimizeRepository(name, { dropUnreachable: true });
  expect((await client.verifyRepository(name)).findings).toEqual([]);

  const refs = { [MAIN]: commit, 'refs/heads/topic': commit };
  await expectOnEveryDisk(cluster, name, refs);
  expect(await refsOf(client, name)).toEqual(refs);
  expect(await (await Repo.clone(cluster.dir, site.gitUrl(name, other), '--mirror')).refs()).toEqual(refs);
  const repairs = coordinators.flatMap(({ logs }) => logs).filter(({ msg }) => msg === 'repaired a replica');
  expect(repairs.filter(({ repo }) => repo === id)).toEqual([]);
  await client.deleteRepository(name);
}

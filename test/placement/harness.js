import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Client } from '../../dist/client/index.js';
import { SECRET, TOKEN } from '../helpers/cluster.js';
import { Server } from '../helpers/server.js';
import { until } from '../helpers/wait.js';

const LOAD_LIMIT_MS = 180_000;
const author = { name: 'Test', email: 'test@example.com' };

export const urlOf = ({ address }) => `http://${address}`;

export function clientOf(...coordinators) {
  return new Client({ url: coordinators.map(urlOf), token: TOKEN });
}

export function commit(client, repo, content) {
  return client.commit(repo, { branch: 'main', message: content, author, files: [{ path: 'file', content }] });
}

/** Starts a node that the cluster does not know yet. */
export async function startNode(cluster, name, env = {}) {
  const dir = join(cluster.dir, name);
  mkdirSync(dir);
  const node = new Server(name, ['node', '--name', name, '--dir', dir], { COMITIA_CLUSTER_SECRET: SECRET, ...env });
  cluster.nodes.push(Object.assign(node, { dir }));
  await node.start();
  return node;
}

/** The IDs of the repositories that have a folder on the node. */
export function heldBy({ dir }) {
  const root = join(dir, 'repositories');
  const folders = existsSync(root) ? readdirSync(root).flatMap((part) => readdirSync(join(root, part))) : [];
  return folders.map((folder) => folder.replace(/\.git$/, '')).sort();
}

export async function nodeView(client, name) {
  return (await client.cluster()).nodes.find((node) => node.name === name);
}

/** Commits to each repository in a loop. `finish` checks that each history is exactly the commits that were sent. */
export function startLoad(client, repos, pauseMs = 20) {
  let deadline = Date.now() + LOAD_LIMIT_MS;
  const failures = [];
  const made = new Map(repos.map((repo) => [repo, []]));
  const loops = repos.map(async (repo) => {
    for (; Date.now() < deadline; await sleep(pauseMs)) {
      try {
        const content = `${Math.random()}`;
        made.get(repo).push((await commit(client, repo, content)).commit);
        expect(await (await client.raw(repo, { path: 'file' })).text()).toBe(content);
      } catch (error) {
        failures.push(`${repo}: ${error.code}: ${error.message}`);
      }
    }
  });
  return {
    /** Resolves when every repository has taken another write. */
    progress() {
      const before = repos.map((repo) => made.get(repo).length);
      return until('the writes go on', () => repos.every((repo, index) => made.get(repo).length > before[index]));
    },
    async finish() {
      deadline = 0;
      await Promise.all(loops);
      expect(failures).toEqual([]);
      for (const [repo, commits] of made) {
        expect(commits.length).toBeGreaterThan(0);
        const history = [];
        for await (const { oid } of client.commits(repo)) history.push(oid);
        expect(history.slice(0, commits.length).reverse()).toEqual(commits);
      }
    },
  };
}

/** Every repository has `copies` current replicas that Git finds sound, and no running member has any other folder. */
export async function expectSettled(cluster, copies = 3) {
  const repos = await until('the placement has settled', async () => {
    const { repos } = await cluster.ok('GET', '/repos');
    const { repos: deleted } = await cluster.ok('GET', '/repos?deleted=true');
    const all = [...repos, ...deleted];
    for (const { replicas } of all) expect(replicas.map(({ state }) => state)).toEqual(Array(copies).fill('current'));
    const members = (await cluster.ok('GET', '/cluster')).nodes.filter(({ healthy }) => healthy);
    for (const { name } of members) {
      const assigned = all.filter(({ replicas }) => replicas.some(({ node }) => node === name));
      expect(heldBy(cluster.nodes.find((node) => node.name === name))).toEqual(assigned.map(({ id }) => id).sort());
    }
    return repos;
  });
  for (const { name } of repos) {
    const refs = await cluster.refs(name);
    for (const replica of await cluster.settled(name)) {
      expect(await replica.refs()).toEqual(refs);
      const { code, stderr } = await replica.fsck('--strict');
      expect(code, stderr).toBe(0);
    }
  }
  return repos;
}

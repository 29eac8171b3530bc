import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { expectOnEveryDisk } from '../../helpers/checks.js';
import { Cluster } from '../../helpers/cluster.js';
import { Repo } from '../../helpers/git.js';
import { GitServer } from '../../helpers/git-server.js';
import { errorsLogged, nothingLeft } from '../../helpers/leftovers.js';
import { headsOnDisks, mirror } from './commands.js';

export let cluster;
export let server;
let count = 0;

/** Gives the calling file its `cluster` and an upstream `server`, and checks that each test leaves nothing behind. */
export function useUpstream(options) {
  beforeAll(async () => {
    cluster = await Cluster.start(options);
    server = await GitServer.start(cluster.dir);
  });
  afterEach(async () => {
    server.reset();
    await nothingLeft(cluster);
    expect(errorsLogged(cluster)).toEqual([]);
  });
  afterAll(() => {
    server?.stop();
    return cluster?.stop();
  });
}

/** An upstream repository with a branch `a`, a tag and a ref outside heads and tags, and a free name to mirror it to. */
export async function upstreamWith(...options) {
  const upstream = await Repo.init(cluster.dir, ...options);
  await upstream.commit('one');
  await upstream.commit('two');
  await upstream.git('branch', 'a', 'HEAD~1');
  await upstream.git('tag', '-m', 'text', 'v1');
  await upstream.git('update-ref', 'refs/pull/1/head', 'HEAD');
  return { upstream, url: server.urlOf(upstream), name: `mirror-${++count}` };
}

/** One that has been mirrored, and has got another commit since. */
export async function mirroredBefore() {
  const made = await upstreamWith();
  expect(await mirror(cluster, made.name, made.url)).toMatchObject({ status: 200 });
  await made.upstream.commit('three');
  return made;
}

export async function expectCopy(name, upstream) {
  await expectOnEveryDisk(cluster, name, await upstream.refs());
  expect(await headsOnDisks(cluster, name)).toEqual(Array(3).fill(await upstream.git('symbolic-ref', 'HEAD')));
}

/** Keeps the next pack back until `release` is called. */
export function holdPack() {
  const held = {};
  held.reached = new Promise((reached) => {
    server.beforePack = () => {
      reached();
      return new Promise((release) => Object.assign(held, { release }));
    };
  });
  return held;
}

/**
 * The rows about writes. A row's `prepare` returns two functions that each take a sample: Comitia's, and the one that
 * it is compared with.
 */

import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { GIT_ENV, Repo } from '../.build/helpers/git.js';
import { call, commitOf, push, pushBody, SIGNED_IN, ZERO } from './client.js';
import { latency, rate, timed } from './measure.js';
import { apiOf, Comitia, SCRATCH } from './servers.js';
import { SECONDS } from './throughput.js';
import { Writer } from './writer.js';

/** V8 compiles the code of a write only after some thousands of them. */
const WARM_UP_SECONDS = 15;

const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const onBoth = (prepare) => (servers) => Promise.all([servers.comitia, servers.baseline].map(prepare));

/** A new repository with two commits, and `count` tags. */
async function seeded(server, count = 0) {
  const writer = new Writer(await server.create(), 'main');
  const commits = [await writer.push(), await writer.push()];
  if (count > 0) await tagging(writer.url, commits[0], count)();
  return { url: writer.url, commits };
}

function tagging(url, oid, count) {
  const commands = Array.from({ length: count }, (_, index) => [ZERO, oid, `refs/tags/v${100_000 + index}`]);
  const body = pushBody(commands);
  return () => push(url, body, commands.at(-1)[2]);
}

const manyRefs = (server, count) => async () => {
  const { url, commits } = await seeded(server);
  return { value: await timed(tagging(url, commits[0], count)) };
};

/** Moves a branch to and fro, naming its old value each time. */
function swapping(commits, write) {
  let [old, turn] = [ZERO, 0];
  return async () => {
    const value = commits[turn++ % 2];
    await write(value, old);
    old = value;
  };
}

function apiSwap({ url, commits }, branch = 'swapped') {
  const ref = `refs/heads/${branch}`;
  return swapping(commits, (value, old) => call('POST', `${apiOf(url)}/refs`, { updates: [{ ref, new: value, old }] }));
}

async function spawnedSwap(baseline) {
  const { url, commits } = await seeded(baseline);
  const options = { cwd: baseline.repoAt(url).dir, env: GIT_ENV };
  return swapping(commits, (...values) =>
    promisify(execFile)('git', ['update-ref', 'refs/heads/swapped', ...values], options),
  );
}

export const WRITES = [
  {
    id: 'ref-write',
    work: 'A ref write, one at a time',
    against: 'spawning a synced `git update-ref`',
    unit: 'ms',
    // These two come first, since spawning gets slower as this process grows.
    async prepare({ comitia, baseline }, figures) {
      const swaps = [apiSwap(await seeded(comitia)), await spawnedSwap(baseline)];
      figures['A ref write, in ms, just after the start'] = (await latency(500, swaps[0])).value;
      for (const swap of swaps) await rate(WARM_UP_SECONDS, [swap]);
      return swaps.map((swap) => () => latency(500, swap));
    },
  },
  {
    id: 'ref-writes',
    work: 'Ref writes, 64 at a time, one repository',
    against: 'spawning it again and again',
    unit: '/s',
    async prepare({ comitia, baseline }) {
      const repo = await seeded(comitia);
      const swaps = [await times(64, (index) => apiSwap(repo, `b${index}`)), [await spawnedSwap(baseline)]];
      return swaps.map((operations) => () => rate(SECONDS, operations));
    },
  },
  {
    id: 'push',
    work: 'One small `git push`, real client',
    unit: 'ms',
    prepare: onBoth(async (server) => {
      const [url, client] = [await server.create(), await Repo.init(SCRATCH)];
      const commit = () => client.commit(Math.random().toString().repeat(110));
      return () => latency(30, () => client.git(...SIGNED_IN, 'push', '-q', url, 'main'), commit);
    }),
  },
  {
    id: 'far-nodes',
    work: 'A push of 4 MB, with the nodes 40 ms away',
    against: 'with no delay',
    unit: 'ms',
    async prepare(_servers, _figures, defer) {
      const samplers = [];
      for (const roundTripMs of [40, 0]) {
        const cluster = await new Comitia().start({ roundTripMs });
        defer(() => cluster.stop());
        const { url } = await seeded(cluster);
        let pushing;
        const prepare = () => {
          const { oid, objects } = commitOf(randomBytes(4_000_000));
          const body = pushBody([[ZERO, oid, `refs/heads/${oid}`]], objects);
          pushing = () => push(url, body, `refs/heads/${oid}`);
        };
        samplers.push(() => latency(5, () => pushing(), prepare));
      }
      return samplers;
    },
  },
  {
    id: 'many-refs',
    work: 'One push of 5,000 new refs',
    unit: 'ms',
    prepare: onBoth((server) => manyRefs(server, 5000)),
  },
  {
    id: 'more-refs',
    work: 'One push of 50,000 new refs',
    against: '5,000',
    unit: 'ms',
    prepare: ({ comitia }) => [manyRefs(comitia, 50_000), manyRefs(comitia, 5000)],
  },
  {
    id: 'large-repository',
    work: 'A ref write among 100,000 refs',
    against: 'among 10',
    unit: 'ms',
    async prepare({ comitia }) {
      const repos = [await seeded(comitia, 100_000), await seeded(comitia, 8)];
      return repos.map((repo) => apiSwap(repo)).map((swap) => () => latency(500, swap));
    },
  },
  {
    id: 'mirror',
    work: 'A mirror of 20,000 refs',
    against: 'one `git fetch` of them',
    unit: 'ms',
    async prepare({ comitia, baseline }) {
      const { url, commits } = await seeded(baseline);
      const input = Array.from({ length: 19_999 }, (_, index) => `create refs/tags/v${index} ${commits[0]}\n`).join('');
      await baseline.repoAt(url).git('-c', 'core.fsync=none', 'update-ref', '--stdin', { input });
      await baseline.pack(url);
      const mirror = async () => {
        const target = apiOf(await comitia.create());
        return { value: await timed(() => call('POST', `${target}/mirror`, { url })) };
      };
      const fetch = async () => {
        const target = await Repo.init(SCRATCH, '--bare');
        return { value: await timed(() => target.git('fetch', '-q', url, '+refs/*:refs/*')) };
      };
      return [mirror, fetch];
    },
  },
];

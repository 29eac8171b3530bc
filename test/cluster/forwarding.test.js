import { randomBytes } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, onTestFinished } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { Repo, run, ZERO } from '../helpers/git.js';
import { Pair } from '../helpers/pair.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';

const test = testNeeding('postgres');
const MAIN = 'refs/heads/main';
const author = { name: 'Test', email: 'test@example.com' };

let pair;
let cluster;
let writer;
let sender;
beforeAll(async () => {
  pair = await Pair.start();
  ({ cluster, writer, sender } = pair ?? {});
});
afterAll(() => pair?.stop());

const post = (via, path, body, headers = {}) => cluster.api('POST', path, body, headers, via);
const create = (via, path, ref, value) => post(via, `${path}/refs`, { updates: [{ ref, old: ZERO, new: value }] });
const cliVia = ({ address }, ...args) => cluster.cli(...args, { env: { COMITIA_URL: `http://${address}` } });

/** A repository, and a check that its writer has carried `rounds` more without anyone taking over. */
async function seed() {
  const seeded = await cluster.seed();
  const before = await pair.stored(seeded.name);
  expect(before.writer).toBe(writer.address);
  const expectForwarded = async (rounds) =>
    expect(await pair.stored(seeded.name)).toEqual({ ...before, generation: before.generation + rounds });
  return { ...seeded, before, expectForwarded };
}

describe('the coordinator that is not the writer', () => {
  test('forwards ref writes, and passes on refusals and repeated answers', async () => {
    const { name, path, commits, expectForwarded } = await seed();
    const body = { updates: [{ ref: MAIN, old: commits[1], new: commits[0] }] };
    const first = await post(sender, `${path}/refs`, body, { 'idempotency-key': name });
    expect(first.status).toBe(200);
    for (const via of [writer, sender]) {
      expect((await post(via, `${path}/refs`, body, { 'idempotency-key': name })).body).toEqual(first.body);
    }
    expect((await post(sender, `${path}/refs`, body)).body.error).toMatchObject({
      code: 'conflict',
      actual: commits[0],
    });
    await expectForwarded(1);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[0] });
  });

  test('shows the trace of a write that it has forwarded', async () => {
    const { name, commits, expectForwarded } = await seed();
    const { stdout } = await cliVia(sender, 'ref', 'write', name, MAIN, commits[0], '--trace', '--json');
    const { transaction, trace } = JSON.parse(stdout);
    expect(trace).toMatchObject({ id: transaction, outcome: 'committed' });
    expect(trace.phases.map(({ phase }) => phase)).toEqual(['vote', 'precommit', 'decide', 'commit']);
    await expectForwarded(1);
    expect((await cluster.api('GET', `/transactions/${crypto.randomUUID()}`, undefined, {}, sender)).status).toBe(404);
  });

  test.each([
    ['small', 10],
    ['large', 300_000],
  ])('forwards a %s push, in which one ref is refused and one is not UTF-8', async (_, bytes) => {
    const { name, client, commits, expectForwarded } = await seed();
    const tip = await client.commit(randomBytes(bytes));
    const odd = 'refs/heads/caf\xe9';
    await client.git('update-ref', '--stdin', { input: `create ${odd} ${tip}\n` });
    const specs = ['refs/heads/*:refs/heads/*', `${tip}:refs/heads/main/below`];
    const { stdout } = await client.try('push', '--porcelain', pair.gitUrl(name, sender), ...specs);
    expect(stdout.match(/^!.*/gm)).toEqual([expect.stringContaining('refs/heads/main/below')]);
    expect(stdout).toContain(commits[1].slice(0, 7));
    await expectForwarded(1);
    await expectOnEveryDisk(cluster, name, { [MAIN]: tip, [odd]: tip });
    await cluster.tidy();
  });

  test('forwards commits of content, renames and deletions', async () => {
    const { name, path, client, expectForwarded } = await seed();
    const files = [{ path: 'new', content: 'text' }];
    const { body } = await post(sender, `${path}/commits`, { branch: 'main', message: 'new', author, files });
    await expectForwarded(1);
    await expectOnEveryDisk(cluster, name, { [MAIN]: body.commit });
    await client.git('pull', '-q', 'origin', 'main');
    expect(await client.git('show', 'HEAD:new')).toBe('text');

    await cluster.ok('PATCH', path, { name: `${name}-moved` }, {}, sender);
    await cluster.ok('DELETE', `${path}-moved`, undefined, {}, sender);
    expect((await cluster.api('GET', `${path}-moved`)).status).toBe(404);
    await cluster.tidy();
  });

  test('runs a Git command and a mirror, and the writer then forwards to it', async () => {
    const [{ name, path, commits }, upstream] = [await seed(), await seed()];
    expect(await cliVia(sender, 'git', name, '--', 'branch', 'made', commits[0])).toMatchObject({ code: 0 });
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], 'refs/heads/made': commits[0] });
    const taken = await pair.stored(name);
    expect((await create(writer, path, 'refs/heads/later', commits[0])).status).toBe(200);
    expect(await pair.stored(name)).toEqual({ ...taken, writer: sender.address, generation: taken.generation + 1 });

    const tip = await upstream.client.commit('upstream');
    await upstream.client.git('push', '-q', 'origin', 'main');
    const source = { url: `${cluster.url}/${upstream.name}.git`, username: 'x', password: TOKEN };
    expect((await post(writer, `${path}/mirror`, source)).status).toBe(200);
    await expectOnEveryDisk(cluster, name, { [MAIN]: tip });
    await cluster.tidy();
  });
});

describe('two coordinators under load on one repository', () => {
  const times = (count, task) => Promise.all(Array.from({ length: count }, (_, index) => task(index)));
  const either = (index) => (index % 2 === 0 ? writer : sender);

  test('put the writes of both in one round', async () => {
    const { name, path, commits, expectForwarded } = await seed();
    const { sprung, release } = await writer.trap('before', POINTS.SqlStore.decide, 'hold');
    const first = create(writer, path, 'refs/heads/first', commits[0]);
    await sprung;
    const queued = await writer.trap('after', POINTS.WriteQueue.add, 'watch', { skip: 39 });
    const others = times(40, (index) => create(either(index), path, `refs/heads/${index}`, commits[0]));
    await queued.sprung;
    release();
    expect(new Set([await first, ...(await others)].map(({ status }) => status))).toEqual(new Set([200]));
    await expectForwarded(2);
    expect(Object.keys(await cluster.refs(name))).toHaveLength(42);
  });

  test('keep one writer and their batches, and need no repair', async () => {
    const { name, path, commits, before } = await seed();
    const repairs = () =>
      times(2, async (index) => (await cluster.ok('GET', '/cluster', undefined, {}, either(index))).repairs);
    const repairsBefore = await repairs();
    const refs = { [MAIN]: commits[1] };
    await times(32, async (client) => {
      for (let index = 0; index < 20; index++) {
        const ref = `refs/heads/${client}-${index}`;
        expect((await create(either(client), path, ref, commits[0])).status).toBe(200);
        refs[ref] = commits[0];
      }
    });
    const after = await pair.stored(name);
    expect(after.epoch).toBe(before.epoch);
    expect(after.generation - before.generation).toBeLessThan(640 / 3);
    await expectOnEveryDisk(cluster, name, refs);
    expect(await repairs()).toEqual(repairsBefore);
  });

  test('agree on one writer when there is none', async () => {
    const { name, path, commits } = await seed();
    await pair.postgres.query(
      cluster.store,
      `update repositories set epoch = epoch + 1, writer = null where name = '${name}'`,
    );
    const burst = (label) =>
      times(20, (index) => create(either(index), path, `refs/heads/${label}${index}`, commits[0]));
    const answers = await burst('a');
    const { epoch } = await pair.stored(name);
    answers.push(...(await burst('b')));
    expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
    expect((await pair.stored(name)).epoch).toBe(epoch);
  });

  test('land every commit to one branch', async () => {
    const { name, path, client } = await seed();
    await times(8, async (index) => {
      for (let turn = 0; turn < 5; turn++) {
        const files = [{ path: `${index}-${turn}`, content: 'text' }];
        const { status, body } = await post(either(index), `${path}/commits`, {
          branch: 'main',
          message: 'add',
          author,
          files,
        });
        expect({ status, error: body.error }).toEqual({ status: 201 });
      }
    });
    await client.git('pull', '-q', 'origin', 'main');
    expect((await client.git('ls-files')).split('\n')).toHaveLength(41);
    await expectOnEveryDisk(cluster, name, { [MAIN]: await client.git('rev-parse', 'HEAD') });
  });

  test('run Git commands, which take over, among ref writes', async () => {
    const { name, path, commits } = await seed();
    const refs = { [MAIN]: commits[1] };
    await times(8, async (client) => {
      for (let turn = 0; turn < 5; turn++) {
        const ref = `refs/heads/${client}-${turn}`;
        const { status, body } = await (client < 4
          ? post(either(client), `${path}/git`, { args: ['update-ref', ref, commits[0], ZERO] })
          : create(either(client), path, ref, commits[0]));
        expect({ status, error: body.error, exitCode: body.exitCode ?? 0 }).toEqual({ status: 200, exitCode: 0 });
        refs[ref] = commits[0];
      }
    });
    await expectOnEveryDisk(cluster, name, refs);
    await cluster.tidy();
  });
});

test('a restart of PostgreSQL needs no restart of Comitia', async () => {
  const { name, path, commits } = await seed();
  await pair.postgres.kill();
  for (const via of [writer, sender]) {
    expect((await create(via, path, 'refs/heads/never', commits[0])).body.error.code).toBe('unavailable');
    expect((await fetch(`http://${via.address}/readyz`)).status).toBe(503);
  }
  await pair.postgres.start();
  const refs = { [MAIN]: commits[1] };
  for (const [index, via] of [sender, writer].entries()) {
    await until('the coordinator is ready', async () => (await fetch(`http://${via.address}/readyz`)).ok);
    expect((await create(via, path, `refs/heads/${index}`, commits[0])).status).toBe(200);
    refs[`refs/heads/${index}`] = commits[0];
  }
  await expectOnEveryDisk(cluster, name, refs);
});

testNeeding('postgres', 'openssl')('writes are forwarded under TLS', async () => {
  const [cert, key] = ['cert.pem', 'key.pem'].map((file) => `${cluster.dir}/${file}`);
  const request = [
    'req',
    '-x509',
    '-newkey',
    'ec',
    '-pkeyopt',
    'ec_paramgen_curve:P-256',
    '-nodes',
    '-subj',
    '/CN=test',
  ];
  await run('openssl', [...request, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', cert]);
  const secure = await Pair.start(['--tls-cert', cert, '--tls-key', key, '--tls-ca', cert]);
  onTestFinished(() => secure.stop());
  const client = await Repo.init(cluster.dir);
  const push = async (via, bytes) => {
    await client.commit(randomBytes(bytes));
    await client.git('push', '-q', secure.gitUrl('secure', via, 'https'), 'main', { env: { GIT_SSL_CAINFO: cert } });
  };
  await push(secure.writer, 10);
  const before = await secure.stored('secure');
  await push(secure.sender, 10);
  await push(secure.sender, 300_000);
  expect(await secure.stored('secure')).toEqual({ ...before, generation: before.generation + 2 });
});

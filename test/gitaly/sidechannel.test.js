import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { BUILD_TIMEOUT_MS, buildGoDriver, cached } from '../helpers/cache.js';
import { Cluster, GITALY_TOKEN } from '../helpers/cluster.js';
import { Repo, run } from '../helpers/git.js';
import { testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { bearer, bytes, Gitaly, outcomeOf, packet, repositoryOf, WITH_GRPC } from './client.js';
import {
  ACK,
  DATA,
  FIN,
  Frames,
  frame,
  GO_AWAY,
  Multiplexed,
  PING,
  RST,
  SYN,
  WINDOW,
  WINDOW_UPDATE,
} from './multiplexed.js';

const POST = 'PostUploadPackWithSidechannel';
const SSH = 'SSHUploadPackWithSidechannel';
const PACK_BYTES = 2 ** 21;

let cluster;
let seeded;
let repository;
/** A request for a pack of several windows, as it goes on a sidechannel. */
let wantAll;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1, args: WITH_GRPC });
  seeded = await cluster.seed();
  repository = repositoryOf(seeded.name);
  const tip = await seeded.client.commit(randomBytes(PACK_BYTES));
  await seeded.client.git('push', '-q', 'origin', 'main', 'main:refs/keep-around/a');
  wantAll = `${packet(`${packet(`want ${tip} side-band-64k\n`)}0000${packet('done\n')}`)}0000`;
});
afterAll(() => cluster?.stop());

async function restartWith(...args) {
  await cluster.coordinator.kill();
  cluster.coordinator = await cluster.startCoordinator([...WITH_GRPC, ...args]);
}

async function dial() {
  const session = await Multiplexed.dial(cluster.coordinator.grpcAddress);
  onTestFinished(() => session.close());
  return session;
}

function connect(greeting) {
  const connection = new Frames(cluster.coordinator.grpcAddress, greeting);
  onTestFinished(() => connection.socket.destroy());
  return connection;
}

/** A fetch that has used up its window, in the middle of its pack. */
async function stalledFetch(session, method = POST) {
  const fetch = await session.fetch(method, { repository });
  fetch.write(wantAll);
  await until('the window is used up', () => fetch.size() >= WINDOW);
  return fetch;
}

describe('a sidechannel', () => {
  test('keeps to its window, and holds up nothing else on the connection', async () => {
    const session = await dial();
    const [slow, fast] = [await stalledFetch(session), await stalledFetch(session)];
    fast.grant(2 * PACK_BYTES);
    expect((await fast.outcome).code).toBe('OK');
    expect(slow.size()).toBe(WINDOW);
    slow.grant(2 * PACK_BYTES);
    expect((await slow.outcome).code).toBe('OK');
    expect(session.frames).toContainEqual(expect.objectContaining({ id: slow.id, flags: FIN }));
    expect(slow.received().length).toBeGreaterThan(PACK_BYTES);
    expect(slow.received()).toMatch(/^0008NAK\n.*0000$/s);
    const logged = () => cluster.coordinator.logs.findLast(({ route }) => route === POST);
    expect((await until('the call is logged', logged)).client).toBe(`127.0.0.1:${session.socket.localPort}`);
  });

  test('takes a request that is split at every byte', async () => {
    const fetch = await (await dial()).fetch(POST, { repository, git_protocol: 'version=2' });
    for (const byte of `0004${[...`${packet('command=ls-refs\n')}0000`].map(packet).join('')}0000`) fetch.write(byte);
    expect((await fetch.outcome).code).toBe('OK');
    expect(fetch.received().match(/refs\/.*/g)).toEqual(['refs/heads/main']);
  });

  test('needs a multiplexed connection, an ID, and a client that knows the ID', async () => {
    const session = await dial();
    const plain = new Gitaly(cluster.coordinator.grpcAddress);
    onTestFinished(() => plain.close());
    const refusal = async (gitaly, id) => {
      const call = gitaly.open(POST, bearer(), id && { 'gitaly-sidechannel-id': id });
      const { code, message } = await outcomeOf(call.end({ repository }));
      return `${code} ${message}`;
    };
    expect(await refusal(plain, '1')).toMatch(/^INVALID_ARGUMENT .*dialled for sidechannels/);
    for (const id of [undefined, 'one', '1.5', String(2n ** 63n)])
      expect(await refusal(session.gitaly, id)).toMatch(/^INVALID_ARGUMENT .*64-bit number/);
    expect(await session.gitaly.code(POST, { repository }, '')).toBe('UNAUTHENTICATED');
    expect(session.frames.filter(({ id }) => id > 1)).toEqual([]);
    const { outcome } = await session.fetch(POST, { repository }, 'no');
    expect(await outcome).toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: expect.stringContaining('no sidechannel'),
    });
  });

  test('refuses broken packets, and input that ends without a flush', async () => {
    const session = await dial();
    for (const method of [POST, SSH]) {
      for (const input of ['nope', '0001', '0009ab', '', `${packet('nope')}0000`]) {
        const fetch = await session.fetch(method, { repository, git_protocol: 'version=2' });
        session.send(DATA, FIN, fetch.id, bytes(input));
        expect((await fetch.outcome).code, `${method} ${input}`).toBe('INVALID_ARGUMENT');
        expect(fetch.received().includes('\x02fatal: ')).toBe(method === SSH);
      }
    }
  });

  test.each([POST, SSH])('of %s ends when its client resets it, cancels, or leaves', async (method) => {
    const ended = () => cluster.coordinator.logs.filter(({ route, code }) => route === method && code !== 'ok').length;
    const session = await dial();
    const reset = await stalledFetch(session, method);
    const before = ended();
    session.send(WINDOW_UPDATE, RST, reset.id);
    expect((await reset.outcome).code).toBe('UNAVAILABLE');

    const cancelled = await stalledFetch(session, method);
    cancelled.call.cancel();
    await cancelled.flagged(RST);

    await stalledFetch(session, method);
    session.socket.resetAndDestroy();
    await until('all three calls have ended', () => ended() === before + 3);
    expect(await (await dial()).gitaly.code('ServerInfo', {})).toBe('OK');
  });
});

describe('a yamux session', () => {
  const OPEN = frame(WINDOW_UPDATE, SYN, 1);

  test.each([
    ['an unknown version', [Buffer.alloc(12, 1)]],
    ['an unknown type', [frame(4, 0, 0)]],
    ["an ID of the server's", [frame(WINDOW_UPDATE, SYN, 2)]],
    ['a stream that is opened twice', [OPEN, OPEN]],
    ['more data than the window', [OPEN, frame(DATA, 0, 1, 2 ** 20 + 1)]],
    ['4 GiB of data for no stream', [frame(DATA, 0, 7, 2 ** 32 - 1)]],
    ['a window that overflows', [OPEN, frame(WINDOW_UPDATE, 0, 1, 2 ** 32 - 1)]],
  ])('ends with a protocol error on %s', async (_fault, frames) => {
    const connection = connect();
    connection.socket.write(Buffer.concat(frames));
    await connection.closed;
    expect(connection.frames.at(-1)).toMatchObject({ type: GO_AWAY, length: 1 });
  });

  test('answers pings, resets further streams, and drops frames for streams that are gone', async () => {
    const session = await dial();
    session.send(DATA, SYN, 3, bytes('a second connection'));
    session.send(DATA, FIN, 8, bytes('late'));
    session.send(WINDOW_UPDATE, RST, 8);
    for (const byte of frame(PING, SYN, 0, 77))
      await new Promise((sent) => session.socket.write(Buffer.of(byte), sent));
    expect(await session.find(({ type }) => type === PING)).toMatchObject({ flags: ACK, length: 77 });
    expect(await session.find(({ id }) => id === 3)).toMatchObject({ flags: RST });
    expect(await session.gitaly.code('ServerInfo', {})).toBe('OK');
  });

  test('ends if its stream is closed, or carries something other than HTTP/2', async () => {
    for (const first of [frame(DATA, SYN | FIN, 1), frame(DATA, SYN | RST, 1), frame(DATA, SYN, 1, Buffer.alloc(99))]) {
      const connection = connect();
      connection.socket.write(first);
      await connection.closed;
    }
    expect(await (await dial()).gitaly.code('ServerInfo', {})).toBe('OK');
  });
});

describe("Gitaly's own Go client", () => {
  const source = fileURLToPath(new URL('go-client', import.meta.url));
  const files = readdirSync(source).map((file) => readFileSync(join(source, file), 'utf8'));
  const build = (output) => buildGoDriver(source, output);

  async function useGit(scheme, plain, extraEnv) {
    onTestFinished(() => plain.close());
    const driver = join(await cached('gitaly-client', files, build), 'driver');
    const GITALY_ADDRESS = `${scheme}://${cluster.coordinator.grpcAddress}`;
    const env = {
      GITALY_ADDRESS,
      GITALY_TOKEN,
      GIT_SSH_COMMAND: `"${driver}" ssh`,
      GIT_SSH_VARIANT: 'ssh',
      ...extraEnv,
    };
    const proxy = spawn(driver, ['http'], { env, stdio: ['pipe', 'pipe', 'inherit'] });
    onTestFinished(() => proxy.kill());
    const hosts = ['ssh://127.0.0.1', `http://${String(await once(proxy.stdout, 'data')).trim()}`];

    const name = `go-${scheme}`;
    await plain.ok('CreateRepository', { repository: repositoryOf(name) });
    const author = await Repo.clone(cluster.dir, seeded.client.dir);
    const push = () => author.git('push', '-q', `${hosts[0]}/${name}.git`, 'main', { env });
    await push();
    const ways = hosts.flatMap((host) => ['0', '2'].map((version) => ({ url: `${host}/${name}.git`, version })));
    const readers = await Promise.all(
      ways.map(async ({ url, version }) => {
        const reader = await Repo.init(cluster.dir, '--bare');
        const fetch = async (...options) => {
          const args = ['-c', `protocol.version=${version}`, 'fetch', '-q', ...options, url, 'refs/*:refs/*'];
          expect(await reader.try(...args, { env }), `${url} v${version}`).toMatchObject({ code: 0, stderr: '' });
        };
        await fetch('--depth=1');
        return { reader, fetch };
      }),
    );
    const tip = await author.commit('more');
    await push();
    for (const { reader, fetch } of readers) {
      await fetch('--unshallow');
      await reader.git('fsck', '--strict');
      expect(await reader.git('rev-list', 'main')).toBe(await author.git('rev-list', tip));
    }
    const { stderr } = await author.try('ls-remote', `${hosts[0]}/absent.git`, { env });
    expect(stderr).toMatch(/NotFound.*absent/);
  }

  testNeeding('go')(
    'pushes and fetches, in both protocol versions',
    () => useGit('tcp', new Gitaly(cluster.coordinator.grpcAddress)),
    BUILD_TIMEOUT_MS,
  );

  testNeeding('go', 'openssl')(
    'does the same under TLS, on a port that also serves plain gRPC',
    async () => {
      const [cert, key] = ['cert.pem', 'key.pem'].map((file) => join(cluster.dir, file));
      const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test'.split(' ');
      await run('openssl', [
        ...request,
        '-addext',
        'subjectAltName=IP:127.0.0.1,DNS:localhost',
        '-keyout',
        key,
        '-out',
        cert,
      ]);
      await restartWith('--tls-cert', cert, '--tls-key', key);
      const plain = new Gitaly(cluster.coordinator.grpcAddress, readFileSync(cert));
      await useGit('tls', plain, { SSL_CERT_FILE: cert });
    },
    BUILD_TIMEOUT_MS,
  );
});

describe('with little patience and a small limit on requests', () => {
  beforeAll(() => restartWith('--idle-timeout', '2s', '--max-body-size', '64KiB'));

  test('silent clients are dropped at every step, and one that answers pings is kept', async () => {
    const session = await dial();
    const mute = connect();
    mute.send(WINDOW_UPDATE, SYN, 1);
    const silent = [connect(''), connect('back'), connect(), mute];
    const fetches = await Promise.all([
      session.fetch(POST, { repository }, ''),
      session.fetch(POST, { repository }),
      session.fetch(SSH, { repository }),
    ]);
    for (const fetch of [...fetches, await stalledFetch(session)]) {
      expect((await fetch.outcome).code).toBe('DEADLINE_EXCEEDED');
      await fetch.flagged(RST);
    }
    await Promise.all(silent.map(({ closed }) => closed));
    expect(mute.frames).toContainEqual(expect.objectContaining({ type: PING, flags: SYN }));
    expect(await session.gitaly.code('ServerInfo', {})).toBe('OK');
  });

  test('a request that is too large is refused, and its sender is not left waiting for a window', async () => {
    const session = await dial();
    const fetch = await session.fetch(POST, { repository });
    fetch.write(packet('x'.repeat(60_000)).repeat(4));
    expect(await fetch.outcome).toMatchObject({
      code: 'RESOURCE_EXHAUSTED',
      message: expect.stringContaining('--max-body-size'),
    });
    await session.find(({ type, id, length }) => type === WINDOW_UPDATE && id === fetch.id && length > 0);
    // This client never closes its side.
    await fetch.flagged(RST);
  });
});

test('a stop lets a fetch finish, and does not wait for connections without calls', async () => {
  await restartWith();
  const [session, unused] = [await dial(), await dial()];
  const arriving = [connect(''), connect()];
  await unused.gitaly.ok('ServerInfo', {});
  const fetch = await stalledFetch(session);
  const exited = cluster.coordinator.kill('SIGTERM');
  await Promise.all([unused, ...arriving].map(({ closed }) => closed));
  fetch.grant(2 * PACK_BYTES);
  expect((await fetch.outcome).code).toBe('OK');
  expect(fetch.received().length).toBeGreaterThan(PACK_BYTES);
  expect(await exited).toEqual([0, null]);
});

import { randomBytes } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { Repo, ZERO } from '../helpers/git.js';
import { bytes, Gitaly, joined, outcomeOf, packet, pushBody, repositoryOf, WITH_GRPC } from './client.js';

const MAIN = 'refs/heads/main';
const BRIDGE = fileURLToPath(new URL('./bridge.js', import.meta.url));

let cluster;
let gitaly;
beforeAll(async () => {
  cluster = await Cluster.start({ args: WITH_GRPC });
  gitaly = new Gitaly(cluster.coordinator.grpcAddress);
});
afterAll(() => {
  gitaly?.close();
  return cluster?.stop();
});

const lastActor = async (path) => (await cluster.ok('GET', `${path}/log`)).entries.at(-1).actor.name;

describe.each(['0', '2'])('stock Git through SSHService, in protocol v%s', (version) => {
  const bridged = (...config) => ({
    env: {
      GIT_SSH_COMMAND: `"${process.execPath}" "${BRIDGE}"`,
      GIT_SSH_VARIANT: 'ssh',
      GIT_CONFIG_PARAMETERS: `'protocol.version=${version}'`,
      GIT_TRACE_PACKET: config.includes('trace') ? '1' : '0',
      BRIDGE_ADDRESS: cluster.coordinator.grpcAddress,
      BRIDGE_CONFIG: JSON.stringify(config),
    },
  });
  const url = (name) => `ssh://127.0.0.1/${name}.git`;

  test('pushes, clones and fetches', async () => {
    const name = `ssh-v${version}`;
    await gitaly.ok('CreateRepository', { repository: repositoryOf(name) });
    const author = await Repo.init(cluster.dir);
    await author.commit(randomBytes(5 * 2 ** 20), 'large');
    await author.git('tag', '-a', '-m', 'one', 'v1');
    await author.git('push', '-q', url(name), 'main', 'main:doomed', 'v1', bridged());
    expect(await lastActor(`/repos/${name}`)).toBe('user-7');

    const reader = new Repo(`${author.dir}-mirror`);
    const { code, stderr } = await author.try('clone', '-q', '--mirror', url(name), reader.dir, bridged('trace'));
    expect(code).toBe(0);
    expect(stderr.includes('< version 2')).toBe(version === '2');

    await author.commit('more');
    await author.git('push', '-q', url(name), 'main', ':doomed', bridged());
    await reader.git('fetch', '-q', '--prune', bridged());
    await reader.git('fsck', '--strict');
    expect(await reader.refs()).toEqual(await author.refs());
    await expectOnEveryDisk(cluster, name, await author.refs());
  });

  test('honours hidden refs and the ban on filters', async () => {
    const { name, client } = await cluster.seed();
    await client.git('push', '-q', 'origin', 'main:refs/privé/a', 'main:refs/privé/shown');
    const hiding = bridged('transfer.hideRefs=refs/privé', 'TRANSFER.HIDEREFS=!refs/privé/shown');
    const listing = await client.git('ls-remote', '--refs', url(name), { ...hiding, encoding: 'utf8' });
    expect(listing.match(/refs\/.*/g)).toEqual([MAIN, 'refs/privé/shown']);
    expect((await client.try('push', url(name), 'main:refs/privé/b', hiding)).stderr).toContain('hidden ref');

    const clone = (to, ...config) => client.try('clone', '-n', '--filter=blob:none', url(name), to, bridged(...config));
    expect((await clone('a', 'uploadpack.allowFilter=false')).stderr).toContain('filtering not recognized');
    // Git would fail on this value, had it been passed on.
    const allowed = await clone('b', 'pack.threads=many');
    expect([allowed.code, allowed.stderr.includes('filtering not recognized')]).toEqual([0, false]);
  });

  test("leaves GitLab's internal refs alone, whatever the options say", async () => {
    const { name, client, commits } = await cluster.seed();
    const [hidden, readOnly] = [
      ['keep-around', 'remotes', 'tmp'],
      ['environments', 'merge-requests', 'pipelines'],
    ].map((folders) => folders.map((folder) => `refs/${folder}/1`));
    const internal = [...hidden, ...readOnly];
    const updates = [...internal, 'refs/tmpfiles/1'].map((ref) => ({
      reference: bytes(ref),
      new_object_id: bytes(commits[0]),
    }));
    const repository = repositoryOf(name);
    await gitaly.ok('UpdateReferences', { repository, updates });
    const listed = async (...config) =>
      (await client.git('ls-remote', '--refs', url(name), bridged(...config))).match(/refs\/.*/g).sort();
    expect(await listed()).toEqual([MAIN, ...readOnly, 'refs/tmpfiles/1'].sort());

    await client.git('remote', 'remove', 'origin');
    const showAll = ['transfer.hideRefs=!refs', 'receive.hideRefs=!refs'];
    await client.git('push', '-q', '--mirror', url(name), bridged(...showAll, 'uploadpack.hideRefs=refs/tmpfiles'));
    const { stderr } = await client.try(
      'push',
      url(name),
      ...internal.map((ref) => `+main:${ref}`),
      bridged(...showAll),
    );
    expect(stderr.match(/deny updating a hidden ref/g)).toHaveLength(6);
    const kept = Object.fromEntries(internal.map((ref) => [ref, commits[0]]));
    await expectOnEveryDisk(cluster, name, { [MAIN]: commits[1], ...kept });

    expect(await listed('uploadpack.hideRefs=refs/pipelines')).toEqual([MAIN, ...readOnly.slice(0, 2)].sort());
    expect(await listed(...showAll)).toEqual([MAIN, ...internal].sort());
    const { references } = await gitaly.ok('ListRefs', { repository, patterns: [bytes('refs/')] });
    expect(references).toHaveLength(7);
  });

  test('is told that its push is over receive.maxInputSize', async () => {
    const { name, client, commits } = await cluster.seed();
    await client.commit(randomBytes(2 ** 21));
    const { code, stderr } = await client.try('push', url(name), 'main', bridged('receive.maxInputSize=1k'));
    expect(code).toBe(1);
    expect(stderr).toMatch(/1024 bytes \(receive\.maxInputSize\).*remote rejected/s);
    expect(await cluster.refs(name)).toEqual({ [MAIN]: commits[1] });
  });

  test('is told that there is no such repository', async () => {
    const { code, stderr } = await new Repo(cluster.dir).try('ls-remote', url('absent'), bridged());
    expect(code).toBe(128);
    expect(stderr).toMatch(/fatal: .*absent/);
  });
});

describe('SSHService', () => {
  test('a command that fails ends with its exit status', async () => {
    const { name } = await cluster.seed();
    for (const [method, git_protocol] of [['SSHUploadPack'], ['SSHUploadPack', 'version=2'], ['SSHReceivePack']]) {
      const first = { repository: repositoryOf(name), gl_id: 'user-1', git_protocol };
      const outcome = await gitaly.call(method, [first, { stdin: bytes('not a packet') }]);
      expect(outcome.code).toBe('INVALID_ARGUMENT');
      expect(joined(outcome, 'stderr')).toMatch(/^fatal: /);
      expect(outcome.responses.at(-1).exit_status).toEqual({ value: 128 });
    }
  });

  test('a push is answered although its client keeps the stream open', async () => {
    const { name, client, commits } = await cluster.seed();
    const commit = await client.commit('three');
    const stream = gitaly.open('SSHReceivePack');
    stream.write({ repository: repositoryOf(name), gl_id: 'user-1' });
    stream.write({ stdin: await pushBody(client, MAIN, commits[1]) });
    const outcome = await outcomeOf(stream);
    expect(outcome.code).toBe('OK');
    expect(joined(outcome, 'stdout')).toContain(`ok ${MAIN}`);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commit });
  });

  test('uploadpack.allowAnySHA1InWant decides whether a commit without a ref may be asked for', async () => {
    const { name, commits } = await cluster.seed();
    const want = (allowed) =>
      gitaly.call('SSHUploadPack', [
        { repository: repositoryOf(name), git_config_options: [`uploadpack.allowAnySHA1InWant=${allowed}`] },
        { stdin: bytes(`${packet(`want ${commits[0]}\n`)}0000${packet('done\n')}`) },
      ]);
    expect(joined(await want('true'), 'stdout')).toContain('PACK');
    expect(joined(await want('false'), 'stderr')).toContain('not our ref');
    expect((await want('perhaps')).code).toBe('INVALID_ARGUMENT');
  });
});

describe('SmartHTTPService', () => {
  const post = (name, body, options) =>
    gitaly.call('PostReceivePack', [
      { repository: repositoryOf(name), gl_id: 'key-3', ...options },
      { data: body.subarray(0, 7) },
      { data: body.subarray(7) },
    ]);

  test('InfoRefs gives what HTTP does, always after the service packet', async () => {
    const { name } = await cluster.seed();
    for (const [method, service, git_protocol] of [
      ['InfoRefsUploadPack', 'git-upload-pack', ''],
      ['InfoRefsUploadPack', 'git-upload-pack', 'version=2'],
      ['InfoRefsReceivePack', 'git-receive-pack', ''],
    ]) {
      const headers = { authorization: `Bearer ${TOKEN}`, 'git-protocol': git_protocol };
      const http = await (await fetch(`${cluster.url}/${name}.git/info/refs?service=${service}`, { headers })).text();
      const preamble = `${packet(`# service=${service}\n`)}0000`;
      const request = { repository: repositoryOf(name), git_protocol };
      expect(joined(await gitaly.call(method, request), 'data')).toBe(preamble + http.replace(preamble, ''));
      expect(http).toContain(git_protocol ? 'version 2' : ` ${MAIN}`);
      const hidden = await gitaly.call(method, { ...request, git_config_options: ['transfer.hideRefs=refs/heads'] });
      expect(joined(hidden, 'data')).not.toContain(` ${MAIN}`);
    }
  });

  test('PostReceivePack applies a push as gl_id, and reports a refused ref with the status OK', async () => {
    const { name, path, client, commits } = await cluster.seed();
    const commit = await client.commit('three');
    const stale = await post(name, await pushBody(client, MAIN, commits[0]));
    expect([stale.code, joined(stale, 'data')]).toEqual(['OK', expect.stringContaining(`ng ${MAIN}`)]);
    const fresh = await post(name, await pushBody(client, MAIN, commits[1]));
    expect([fresh.code, joined(fresh, 'data')]).toEqual(['OK', expect.stringContaining(`ok ${MAIN}`)]);
    await expectOnEveryDisk(cluster, name, { [MAIN]: commit });
    expect(await lastActor(path)).toBe('key-3');
  });

  test('internal refs are neither listed for a push nor written by one', async () => {
    const { name, client, commits } = await cluster.seed();
    const repository = repositoryOf(name);
    for (const ref of ['refs/keep-around/a', 'refs/pipelines/1'])
      await gitaly.ok('WriteRef', { repository, ref: bytes(ref), revision: bytes(commits[0]) });
    const listing = async (method) =>
      joined(await gitaly.call(method, { repository }), 'data').match(/ refs\/[\w/-]+/g);
    expect(await listing('InfoRefsReceivePack')).toEqual([` ${MAIN}`]);
    expect(await listing('InfoRefsUploadPack')).toEqual([` ${MAIN}`, ' refs/pipelines/1']);
    const outcome = await post(name, await pushBody(client, 'refs/pipelines/1', commits[0]));
    expect(joined(outcome, 'data')).toContain('ng refs/pipelines/1 deny updating a hidden ref');
  });

  test('PostReceivePack honours receive.maxInputSize', async () => {
    const { name, client } = await cluster.seed();
    await client.commit(randomBytes(4096));
    const body = await pushBody(client, 'refs/heads/new', ZERO);
    const limitedTo = (size) => post(name, body, { git_config_options: [`receive.maxInputSize=${size}`] });
    const refused = await limitedTo('2k');
    expect(refused.code).toBe('OK');
    expect(joined(refused, 'data')).toMatch(/unpack .*2048 bytes \(receive\.maxInputSize\).*ng refs\/heads\/new /s);
    expect((await limitedTo('much')).code).toBe('INVALID_ARGUMENT');
    expect(Object.keys(await cluster.refs(name))).toEqual([MAIN]);
    expect(joined(await limitedTo('0'), 'data')).toContain('ok refs/heads/new');
  });
});

test('the first message of a stream has no data, and that of a push has gl_id', async () => {
  const repository = repositoryOf('unread');
  for (const [method, fields] of [
    ['PostReceivePack', { gl_id: 'user-1', data: bytes('0000') }],
    ['SSHReceivePack', { gl_id: 'user-1', stdin: bytes('0000') }],
    ['SSHUploadPack', { stdin: bytes('0000') }],
    ['PostReceivePack', {}],
    ['SSHReceivePack', {}],
  ]) {
    expect(await gitaly.code(method, { repository, ...fields }), method).toBe('INVALID_ARGUMENT');
    expect(await gitaly.code(method, []), method).toBe('INVALID_ARGUMENT');
  }
});

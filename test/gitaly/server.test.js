import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:http2';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { VERSION } from '../../dist/common/version.js';
import { Cluster, GITALY_TOKEN } from '../helpers/cluster.js';
import { POINTS } from '../helpers/fault-points.js';
import { run } from '../helpers/git.js';
import { testNeeding } from '../helpers/programs.js';
import { bearer, bytes, Gitaly, METHODS, repositoryOf, WITH_GRPC } from './client.js';

const GITALY_METHODS = Object.keys(METHODS).filter((name) => METHODS[name].path.startsWith('/gitaly.'));
const DOCS = readFileSync(new URL('../../docs/gitaly.md', import.meta.url), 'utf8');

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

test('a client may have 1 MiB of a call on its way, so that a push does not crawl over a slow link', async () => {
  const session = connect(`http://${cluster.coordinator.grpcAddress}`);
  const [settings] = await once(session, 'remoteSettings');
  session.destroy();
  expect(settings.initialWindowSize).toBe(2 ** 20);
});

describe('authentication', () => {
  test('guards every method', async () => {
    expect(GITALY_METHODS).toHaveLength(18);
    for (const method of GITALY_METHODS) {
      expect(await gitaly.code(method, {}, ''), method).toBe('UNAUTHENTICATED');
      expect(await gitaly.code(method, {}, bearer({ token: 'another' })), method).toBe('PERMISSION_DENIED');
    }
  });

  test('tells a malformed header from a wrong one', async () => {
    const codeWith = (header) => gitaly.code('ServerInfo', {}, header);
    for (const header of [
      `Bearer ${GITALY_TOKEN}`,
      'Bearer v2.abc',
      'Bearer v2.abc.soon',
      bearer().replace('Bearer', 'Basic'),
    ])
      expect(await codeWith(header), header).toBe('UNAUTHENTICATED');
    for (const options of [{ version: 'v1' }, { skew: -31 }, { skew: 90 }])
      expect(await codeWith(bearer(options))).toBe('PERMISSION_DENIED');
    expect(await codeWith(bearer({ skew: 30 }))).toBe('OK');
  });
});

test('every method checks the repository in the same way', async () => {
  const good = repositoryOf('absent');
  const oid = bytes('1'.repeat(40));
  const ref = bytes('refs/heads/main');
  // Enough for any method to get as far as looking for the repository.
  const fields = { ref, refs: [ref], patterns: [ref], revision: oid, gl_id: 'user-1' };
  const updates = [{ reference: ref, new_object_id: oid }];
  for (const method of GITALY_METHODS.filter((name) => name !== 'ServerInfo')) {
    const codeFor = (repository) => gitaly.code(method, { ...fields, updates, repository });
    for (const bad of [
      undefined,
      { ...good, storage_name: 'other' },
      { ...good, relative_path: '' },
      { ...good, relative_path: '../a.git' },
      { ...good, relative_path: 'id:1' },
      { ...good, git_object_directory: 'objects' },
      { ...good, git_alternate_object_directories: ['objects'] },
    ]) {
      expect(await codeFor(bad), `${method} ${JSON.stringify(bad)}`).toBe('INVALID_ARGUMENT');
    }
    if (method === 'CreateRepository' || method === 'RepositoryExists') continue;
    expect(await codeFor(good), method).toBe('NOT_FOUND');
  }
});

test('any other method of Gitaly is UNIMPLEMENTED', async () => {
  for (const path of ['/gitaly.RefService/FindBranch', '/gitaly.CommitService/FindCommit'])
    expect(await gitaly.code({ ...METHODS.ServerInfo, path }, {})).toBe('UNIMPLEMENTED');
});

test('ServerInfo describes the cluster as one storage', async () => {
  const { id, nodes } = await cluster.ok('GET', '/cluster');
  expect(await gitaly.ok('ServerInfo', {})).toEqual({
    server_version: VERSION,
    git_version: nodes[0].gitVersion,
    storage_statuses: [
      {
        storage_name: 'default',
        readable: true,
        writeable: true,
        fs_type: 'comitia',
        filesystem_id: id,
        replication_factor: 3,
      },
    ],
  });
});

test('health needs no token, and follows the store', async () => {
  const check = (service) => gitaly.call('Check', { service }, '');
  for (const service of ['', 'gitaly.RefService'])
    expect((await check(service)).responses).toEqual([{ status: 'SERVING' }]);
  expect((await check('gitaly.CommitService')).code).toBe('NOT_FOUND');
  expect((await gitaly.ok('List', {})).statuses['gitaly.SSHService']).toEqual({ status: 'SERVING' });
  await cluster.coordinator.trap('before', POINTS.Coordinator.checkReady, 'fail');
  expect((await check('')).responses).toEqual([{ status: 'NOT_SERVING' }]);
});

describe('docs/gitaly.md', () => {
  test('lists every method that is served', () => {
    for (const method of GITALY_METHODS) expect(DOCS).toContain(`\`${method}\``);
  });

  testNeeding('grpcurl', 'openssl')('has a grpcurl example that works as it stands', async () => {
    const [, example, output] = /```sh\n([^`]*grpcurl[^`]*)```[^`]*```\n([^`]*)```/.exec(DOCS);
    const env = { GITALY: cluster.coordinator.grpcAddress, COMITIA_GITALY_TOKEN: GITALY_TOKEN };
    const { code, stdout, stderr } = await run('sh', ['-ec', example], { cwd: cluster.dir, env });
    expect({ code, stderr, stdout }).toEqual({ code: 0, stderr: '', stdout: output });
    for (const replica of await cluster.settled('team/demo'))
      expect(await replica.git('symbolic-ref', 'HEAD')).toBe('refs/heads/trunk');
  });
});

testNeeding('grpcurl')('reflection describes the services, and the details of errors', async () => {
  const address = cluster.coordinator.grpcAddress;
  const { stdout } = await run('grpcurl', ['-plaintext', address, 'list']);
  expect(stdout).toContain('gitaly.SSHService\n');
  expect(stdout).toContain('grpc.health.v1.Health\n');

  const request = JSON.stringify({ repository: repositoryOf('absent'), refs: [btoa('bad')] });
  const flags = ['-plaintext', '-H', `authorization: ${bearer()}`, '-d', request];
  const { stderr } = await run('grpcurl', [...flags, address, 'gitaly.RefService/DeleteRefs']);
  expect(stderr).toMatch(/InvalidArgument.*gitaly\.DeleteRefsError.*invalid_?format.*YmFk/is);
});

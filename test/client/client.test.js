import { randomBytes } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { Client, ComitiaError, isComitiaError } from 'comitia/client';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ROUTES } from '../../dist/http/routes/index.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { run, ZERO } from '../helpers/git.js';

const author = { name: 'Test', email: 'test@example.com' };

let cluster;
let client;
beforeAll(async () => {
  cluster = await Cluster.start();
  client = new Client({ url: cluster.url, token: TOKEN });
});
afterAll(() => cluster?.stop());

test('the example does its job, again and again, with a token that is not the admin token', async () => {
  const scope = { role: 'admin', repos: ['customers/*'], create: true };
  const { token, id } = await client.createToken({ name: 'product', ...scope, expiresIn: 3600 });
  const example = fileURLToPath(new URL('../../examples/customer-repos.js', import.meta.url));
  for (const round of [1, 2]) {
    const env = { COMITIA_URL: cluster.url, COMITIA_TOKEN: token };
    const { code, stdout, stderr } = await run(process.execPath, [example, 'acme'], { env });
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    const [, job] = /^sandbox\/(\d+)-a /m.exec(stdout);
    // The file that main has gained is not shown as deleted.
    expect(stdout.split('\n').slice(1, -1)).toEqual([
      `sandbox/${job}-a modified site.conf`,
      `sandbox/${job}-b modified site.conf`,
      'site.conf has a conflict of the kind content',
      `squashed onto main: site.conf says title = Welcome ${job} and Good day ${job}`,
    ]);
    const { commits } = await client.commits('customers/acme');
    expect(commits.map(({ parents }) => parents.length)).toEqual([...Array(2 * round).fill(1), 0]);
  }
  expect((await client.log('customers/acme')).entries[0].forkOf.name).toBe('customers/+template');
  expect((await client.repositoryPolicies('customers/acme')).policies).toMatchObject([
    { maxRepositorySize: 10 * 2 ** 20 },
  ]);
  expect((await client.tokens()).tokens.map((each) => each.id)).toEqual([id]);
});

test('a write whose answer is lost is sent again, and applies once', async () => {
  const { name, commits } = await cluster.seed();
  const keys = [];
  const lossy = async (url, init) => {
    const response = await fetch(url, init);
    if (keys.push(init.headers['idempotency-key']) > 1) return response;
    await response.text();
    throw new Error('the connection broke');
  };
  const retrying = new Client({ url: cluster.url, token: TOKEN, fetch: lossy });
  const { generation } = await retrying.writeRefs(name, [{ ref: 'refs/tags/once', new: commits[0], old: ZERO }]);
  expect(keys).toEqual([expect.any(String), keys[0]]);
  expect((await client.repository(name)).generation).toBe(generation);
});

test('an error has its code and details', async () => {
  const { name, commits } = await cluster.seed();
  const error = await client.writeRefs(name, [{ ref: 'refs/heads/main', new: commits[0], old: ZERO }]).catch((e) => e);
  expect(error).toBeInstanceOf(ComitiaError);
  expect([isComitiaError(error, 'conflict'), isComitiaError(error, 'exists')]).toEqual([true, false]);
  expect(error.details).toMatchObject({ ref: 'refs/heads/main', expected: ZERO, actual: commits[1] });
  await expect(client.refs('.')).rejects.toMatchObject({ code: 'invalid' });
});

test('content goes in and comes out, and lists follow their pages', async () => {
  const { name, commits } = await cluster.seed();
  const bytes = randomBytes(300_000);
  const files = [{ path: 'a b/ü+&', contentBase64: bytes.toString('base64'), mode: '100755' }];
  const { commit } = await client.commit(name, { branch: 'main', message: 'm', author, files });
  const file = await client.raw(name, { path: 'a b/ü+&' });
  expect(file).toMatchObject({ commit, mode: '100755' });
  expect(bytes.equals(await file.bytes())).toBe(true);
  const history = [];
  for await (const { oid } of client.commits(name, { limit: 1 })) history.push(oid);
  expect(history).toEqual([commit, ...commits.toReversed()]);
  const { entries } = await client.tree(name, { recursive: true, limit: 1 });
  expect(entries.filter(({ type }) => type === 'file').map(({ path }) => path)).toEqual(['a b/ü+&', 'file']);
  expect(await (await client.patch(name, { to: commits[1] })).text()).toContain('+two');
  expect(await (await client.archive(name, { rev: commits[1], format: 'tar' })).text()).toContain('two');
  await expect(client.raw(name, { path: 'absent' })).rejects.toMatchObject({ code: 'not_found' });
});

test('follow gives each write once, through a rename, and ends with the repository', async () => {
  const { name, generation } = await client.createRepository({ name: 'followed' });
  const writes = client.follow(name, { after: generation - 1 });
  const types = [(await writes.next()).value.type];
  const second = writes.next();
  await client.updateRepository(name, { name: 'renamed' });
  types.push((await second).value.type);
  const { generation: renamedAt } = await client.repository('renamed');
  await client.deleteRepository('renamed');
  for await (const entry of writes) types.push(entry.type, entry.generation);
  expect(types).toEqual(['create', 'rename', 'delete', renamedAt + 1]);
}, 20_000);

test('the OpenAPI document has every route, and the schemas that validate', async () => {
  const { openapi, servers, paths } = await (await fetch(`${cluster.url}/api/v1/openapi.json`)).json();
  expect({ openapi, servers }).toEqual({ openapi: '3.1.0', servers: [{ url: cluster.url }] });
  const operations = Object.values(paths).flatMap(Object.values);
  expect(operations.map(({ operationId }) => operationId).sort()).toEqual(ROUTES.map(({ name }) => name).sort());
  expect(paths['/api/v1/tokens'].post.requestBody.content['application/json'].schema).toMatchObject({
    required: ['name', 'expiresIn'],
    oneOf: [{ required: ['role', 'repos'] }, { required: ['scopes'] }],
    additionalProperties: false,
    properties: { role: { enum: ['read', 'write', 'admin', 'backup'] } },
  });
  const { get, post } = paths['/api/v1/repos/{repo}/refs'];
  expect(get.parameters.map(({ name }) => name)).toEqual(['repo', 'limit', 'cursor', 'prefix', 'search']);
  expect(post.parameters.map(({ name }) => name)).toEqual(['repo', 'Idempotency-Key']);
});

import { afterAll, beforeAll, expect, test } from 'vitest';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { ZERO } from '../helpers/git.js';
import { until } from '../helpers/wait.js';

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: ['--max-refs', '3000', '--max-body-size', '1000000'] });
});
afterAll(() => cluster.stop());

const write = (path, ...updates) => cluster.api('POST', `${path}/refs`, { updates });

test('a ref is created, swapped and deleted against its old value', async () => {
  const { name, path, commits } = await cluster.seed();
  const [a, b] = commits;
  const ref = 'refs/heads/x';
  const conflict = (expected, actual) => ({
    status: 409,
    body: { error: { code: 'conflict', ref, expected, actual } },
  });
  expect(await write(path, { ref, old: a, new: b })).toMatchObject(conflict(a, ZERO));
  expect((await write(path, { ref, old: ZERO, new: a })).body).toEqual({
    transaction: expect.any(String),
    generation: 3,
  });
  expect(await write(path, { ref, old: ZERO, new: a })).toMatchObject(conflict(ZERO, a));
  expect((await write(path, { ref, old: a.toUpperCase(), new: b.toUpperCase() })).body.generation).toBe(4);
  expect((await write(path, { ref, new: b })).body.generation).toBe(4);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': b, [ref]: b });
  expect(await write(path, { ref, old: a, new: ZERO })).toMatchObject(conflict(a, b));
  expect((await write(path, { ref, old: b, new: ZERO })).body.generation).toBe(5);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': b });
});

test('a revision is an ID, HEAD, a full name or a branch, which no tag shadows', async () => {
  const { name, path, commits } = await cluster.seed();
  await write(path, { ref: 'refs/tags/main', new: commits[0] }, { ref: 'refs/tags/only', new: commits[0] });
  for (const [revision, oid] of [
    ['main', commits[1]],
    ['refs/tags/main', commits[0]],
    ['HEAD', commits[1]],
    ['main~1', commits[0]],
    [commits[1].slice(0, 10), commits[1]],
  ]) {
    await write(path, { ref: 'refs/other/x', new: revision });
    expect((await cluster.refs(name))['refs/other/x']).toBe(oid);
  }
  for (const revision of ['only', 'only~0', 'main~2', 'ffffffffff', 'f'.repeat(40), '--all', 'main\nHEAD']) {
    expect(await write(path, { ref: 'refs/other/x', new: revision })).toMatchObject({
      status: 404,
      body: { error: { code: 'not_found' } },
    });
  }
});

test('updates apply all or not at all', async () => {
  const { name, path, client, commits } = await cluster.seed();
  const good = { ref: 'refs/heads/good', new: commits[0] };
  const refused = [
    [{ ref: 'refs/heads/main', old: commits[0], new: ZERO }, 409],
    [{ ref: 'refs/heads/main/x', new: commits[0] }, 409],
    [{ ref: 'refs/heads/good/x', new: commits[0] }, 409],
    [{ ref: 'refs/heads/tree', new: await client.git('rev-parse', 'main^{tree}') }, 400],
    [{ ...good, new: commits[1] }, 400],
    [{ ref: 'refs/heads/x', old: 'main', new: commits[0] }, 400],
    [{ ref: 'refs/heads/x', new: '' }, 400],
    [{ new: commits[0] }, 400],
    ...['main', 'HEAD', 'refs/../config', 'refs/heads/a b', 'refs/heads/x.lock', 'refs/heads/\ud800'].map((ref) => [
      { ...good, ref },
      400,
    ]),
  ];
  for (const [bad, status] of refused) expect((await write(path, good, bad)).status, JSON.stringify(bad)).toBe(status);
  expect((await write(path)).status).toBe(400);
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1] });
});

test('names that are not UTF-8 stay apart, and travel as refBase64', async () => {
  const { name, path, commits } = await cluster.seed();
  const [fe, ff] = ['\xfe', '\xff'].map((byte) => btoa(`refs/tags/${byte}`));
  await write(
    path,
    { refBase64: fe, new: commits[0] },
    { refBase64: ff, new: commits[1] },
    { ref: 'refs/tags/þ', new: commits[0] },
  );
  expect((await cluster.ok('GET', `${path}/refs?prefix=refs/tags/`)).refs).toEqual([
    { ref: 'refs/tags/þ', oid: commits[0] },
    { refBase64: fe, oid: commits[0] },
    { refBase64: ff, oid: commits[1] },
  ]);
  expect((await write(path, { refBase64: fe, old: ZERO, new: ZERO })).body.error).toMatchObject({
    refBase64: fe,
    actual: commits[0],
  });
  expect((await cluster.ok('GET', `${path}/log?after=2`)).entries[0].updates[0]).toEqual({
    refBase64: fe,
    old: ZERO,
    new: commits[0],
  });
  await cluster.nodes[0].restart();
  const tags = { 'refs/tags/\xc3\xbe': commits[0], 'refs/tags/\xfe': commits[0], 'refs/tags/\xff': commits[1] };
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], ...tags });
});

test('thousands of refs are written at once, listed in pages, changed one by one and deleted', async () => {
  const { name, path, commits } = await cluster.seed();
  const names = Array.from({ length: 3000 }, (_, index) => `refs/tags/v${index}`).sort();
  expect((await write(path, ...names.map((ref) => ({ ref, new: commits[0] })))).status).toBe(200);
  const listed = [];
  for (let cursor = ''; cursor !== undefined; ) {
    const { refs, next } = await cluster.ok('GET', `${path}/refs?prefix=refs/tags/&limit=1000${cursor}`);
    listed.push(refs.map((entry) => entry.ref));
    cursor = next && `&cursor=${next}`;
  }
  expect(listed).toEqual([names.slice(0, 1000), names.slice(1000, 2000), names.slice(2000)]);
  await write(path, { ref: names[0], old: commits[0], new: commits[1] });
  await write(path, { ref: names[1], old: commits[0], new: ZERO });
  await write(path, { ref: `${names[1]}/x`, new: commits[1] });
  await write(path, ...names.slice(2).map((ref) => ({ ref, new: ZERO })));
  await expectOnEveryDisk(cluster, name, {
    'refs/heads/main': commits[1],
    [names[0]]: commits[1],
    [`${names[1]}/x`]: commits[1],
  });
});

test('each limit admits what it says, and names itself past that', async () => {
  const { name, path, commits } = await cluster.seed();
  const segment = 'x'.repeat(250);
  const longest = `refs/${segment}/${segment}/${segment}/${segment}/`.padEnd(1024, 'y');
  expect((await write(path, { ref: longest, new: 'main' })).status).toBe(200);
  for (const [updates, option] of [
    [[{ ref: `${longest}y`, new: 'main' }], '--max-ref-name'],
    [[{ ref: `refs/tags/${segment}x`, new: 'main' }], '--max-ref-segment'],
    [Array.from({ length: 3001 }, (_, index) => ({ ref: `refs/tags/${index}`, new: 'main' })), '--max-refs'],
    [[{ ref: 'refs/tags/x', new: 'x'.repeat(1_000_000) }], '--max-body-size'],
  ]) {
    expect(await write(path, ...updates)).toMatchObject({
      status: 413,
      body: { error: { code: 'too_large', message: expect.stringContaining(option) } },
    });
  }
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': commits[1], [longest]: commits[1] });
});

test('a transaction shows the three phases, the decision and the vote of each node', async () => {
  const { path, commits } = await cluster.seed();
  const trace = (id) =>
    until('the trace is finished', () =>
      cluster.ok('GET', `/transactions/${id}`).then((view) => view.finished && view),
    );
  const view = await trace((await write(path, { ref: 'refs/heads/x', new: commits[0] })).body.transaction);
  expect(view).toMatchObject({ outcome: 'committed', generation: 3, threshold: 2, subtransactionCount: 1 });
  expect(view.phases.map(({ phase, nodes }) => [phase, nodes.map((node) => node.result)])).toEqual([
    ['vote', Array(3).fill('agreed')],
    ['precommit', Array(3).fill('precommitted')],
    ['decide', []],
    ['commit', Array(3).fill('committed')],
  ]);
  const refused = await trace(
    (await write(path, { ref: 'refs/heads/x', old: ZERO, new: commits[0] })).body.error.transaction,
  );
  expect([refused.outcome, refused.phases.map((it) => it.phase)]).toEqual(['unchanged', ['vote']]);
  expect((await cluster.api('GET', '/transactions/unknown')).status).toBe(404);
});

test('a search finds each ref once, by the start of its short or its full name', async () => {
  const { path } = await cluster.seed();
  const refs = ['refs/heads/h', 'refs/heads/topic/main', 'refs/notes/x', 'refs/remotes/main/x', 'refs/tags/main-1'];
  await write(path, ...refs.map((ref) => ({ ref, new: 'main' })));
  const found = async (search) => {
    const names = [];
    for (let cursor = ''; cursor !== undefined; ) {
      const page = await cluster.ok('GET', `${path}/refs?search=${search}&limit=2${cursor}`);
      names.push(...page.refs.map(({ ref }) => ref));
      cursor = page.next && `&cursor=${page.next}`;
    }
    return names;
  };
  expect(await found('main')).toEqual(['refs/heads/main', 'refs/remotes/main/x', 'refs/tags/main-1']);
  expect(await found('h')).toEqual(['refs/heads/h', 'refs/heads/main', 'refs/heads/topic/main']);
  expect(await found('refs/n')).toEqual(['refs/notes/x']);
  expect((await cluster.api('GET', `${path}/refs?search=main&prefix=refs/`)).status).toBe(400);
});

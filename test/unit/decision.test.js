import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ComitiaError } from '../../dist/common/errors.js';
import { decide } from '../../dist/coordinator/write/decision.js';
import { openStore } from '../../dist/store/open.js';
import { reservation } from '../../dist/store/records.js';

async function prepare() {
  const dir = mkdtempSync(join(tmpdir(), 'comitia-decision-'));
  const store = await openStore(join(dir, 'store.db'));
  onTestFinished(async () => {
    await store.close();
    rmSync(dir, { recursive: true });
  });
  const previous = reservation({ id: '1', name: 'a', objectFormat: 'sha1', head: 'refs/heads/main', replicas: ['n'] });
  await store.reserve(previous);
  const entries = [{ type: 'create', actor: { tokenId: 't', name: 't' }, updates: [] }];
  const decision = { previous, next: { ...previous, generation: 1, round: 'ours' }, entries, answers: [] };
  return { store, decision, decideInStore: store.decide.bind(store) };
}

const FENCED = { kind: 'refused', why: { kind: 'fenced' } };

test('a decision is made once, and is refused after that', async () => {
  const { store, decision } = await prepare();
  expect(await decide(store, decision)).toEqual({ kind: 'decided', keptEpoch: true });
  expect(await decide(store, decision)).toEqual(FENCED);
});

test('a decision that the database has rolled back is refused', async () => {
  const { store, decision } = await prepare();
  // This row breaks a constraint, after the repository's row has been changed.
  const answers = [{ id: 'key', fingerprint: null }];
  expect(await decide(store, { ...decision, answers })).toMatchObject({
    kind: 'refused',
    why: { kind: 'failed', error: { code: 'unavailable' } },
  });
  expect((await store.byId('1')).generation).toBe(0);
});

test.each([new ComitiaError('unavailable', 'lost'), new ComitiaError('outcome_unknown', 'lost'), new Error('lost')])(
  'no error that follows the decision is taken for a refusal: $code',
  async (error) => {
    const { store, decision, decideInStore } = await prepare();
    store.decide = (sent) => decideInStore(sent).then(() => Promise.reject(error));
    expect(await decide(store, decision)).toEqual({ kind: 'decided', keptEpoch: false });
  },
);

test('a decision that was lost on its way is refused, and cannot be made when it arrives late', async () => {
  const { store, decision, decideInStore } = await prepare();
  store.decide = () => Promise.reject(new Error('lost'));
  expect(await decide(store, decision)).toEqual(FENCED);
  expect(await decideInStore(decision)).toEqual({ kind: 'fenced' });
});

test('the outcome is unknown while the store cannot be asked', async () => {
  const { store, decision } = await prepare();
  store.decide = store.raiseEpoch = () => Promise.reject(new ComitiaError('unavailable', 'away'));
  expect(await decide(store, decision)).toMatchObject({ kind: 'unknown', error: { code: 'outcome_unknown' } });
});

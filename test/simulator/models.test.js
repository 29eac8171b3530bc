/** The simulator's store and journal must answer as the real ones do. */

import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { MemoryStore } from '../../.build/simulator/cluster/memory-store.js';
import { SimulatedJournal } from '../../.build/simulator/disk/journal.js';
import { Random } from '../../.build/simulator/runtime/random.js';
import { Journal } from '../../dist/node/storage/journal.js';
import { openStore } from '../../dist/store/open.js';
import { reservation } from '../../dist/store/store.js';

const dir = mkdtempSync(join(tmpdir(), 'comitia-models-'));
afterAll(() => rmSync(dir, { recursive: true }));

const STEPS = 1500;
const IDS = ['1', '2', '3'];

/** Makes random calls on both. `calls` has a way to make arguments for each method. Returns what they answered. */
async function compare(real, model, calls, random) {
  const outcomeOf = async (subject, path, args) => {
    const [method, part] = path.split('.').reverse();
    try {
      return { value: await (part ? subject[part] : subject)[method](...args) };
    } catch (error) {
      return { isTaken: /UNIQUE constraint/.test(error.message) || error };
    }
  };
  const outcomes = [];
  for (let step = 0; step < STEPS; step++) {
    const path = random.pick(Object.keys(calls));
    const args = calls[path]();
    const expected = await outcomeOf(real, path, args);
    expect(await outcomeOf(model, path, args), `step ${step}: ${path} ${JSON.stringify(args)}`).toEqual(expected);
    outcomes.push(expected);
  }
  return outcomes;
}

test('the store in memory', async () => {
  const random = new Random(1);
  const [real, model] = [await openStore(join(dir, 'store.db')), new MemoryStore()];
  let now = 1000;
  let purges = 0;
  const clock = vi.spyOn(Date, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  onTestFinished(() => real.close());
  const [id, name, key] = [IDS, ['a', 'b', 'c'], [...'abcdefghijklmnop']].map((some) => () => random.pick(some));
  const planned = () => reservation({ id: id(), name: name(), objectFormat: 'sha1', head: 'h', replicas: ['n'] });
  const record = () => model.byId(id()) ?? planned();
  const answer = () => ({ id: key(), fingerprint: 'f', outcome: { generation: random.below(2) } });
  const decision = () => {
    now++;
    const previous = { ...record(), ...random.pick([{}, {}, {}, { epoch: 0 }, { generation: 1 }]) };
    const next = { ...previous, generation: previous.generation + 1, round: random.hex(4) };
    const entries = Array.from({ length: 1 + random.below(2) }, () => ({ type: 'refs', actor: {}, updates: [] }));
    const answers = Array.from({ length: random.pick([0, 0, 1]) }, answer);
    // No two times are equal, and they do not come in order.
    const formerNames = random.pick([undefined, [{ name: key(), time: random.below(1000) * 10_000 + now }]]);
    return [
      {
        previous,
        next: {
          ...next,
          name: name(),
          provisionalHead: random.chance(0.5),
          deletedAt: previous.purged ? now : random.pick([null, null, null, now]),
        },
        entries,
        answers,
        formerNames,
      },
    ];
  };
  const outcomes = await compare(
    real,
    model,
    {
      reserve: () => [planned()],
      raiseEpoch: () => [id(), record().epoch, now++, name()],
      decide: decision,
      confirmHead: () => [{ ...record(), ...random.pick([{}, { epoch: 0 }, { generation: 1 }]) }],
      'formerNames.lastHolder': () => [key()],
      'formerNames.of': () => [IDS],
      byId: () => [id()],
      byIds: () => [[id()]],
      byName: () => [name()],
      scan: () => [random.pick(['', ...IDS]), 2],
      roundAt: () => [id(), record().generation],
      log: () => [id(), random.below(20), 1 + random.below(4)],
      answer: () => [key()],
      remember: () => [{ ...answer(), reply: { body: now } }],
      'maintenance.statePage': () => [random.pick(['', ...IDS]), 2, ['n', 'nn']],
      'maintenance.placements': () => [],
      'maintenance.prune': () => [{ log: now - 30, answers: now - 10 }],
      // A purged repository stays purged, so only the last steps purge one.
      'maintenance.purge': () => [{ ...record(), ...(++purges < 40 && { generation: -1 }) }],
      'maintenance.noteVerification': () => [id(), now++, null],
      'members.register': () => [{ name: name(), address: { host: 'h', port: now } }],
      'members.setState': () => [name(), random.pick(['active', 'draining', 'active', 'draining', 'removed'])],
      'members.recall': () => [{ name: name(), address: { host: 'h', port: now } }],
      'members.nodes': () => [],
    },
    random,
  );
  expect(outcomes.some(({ value }) => value?.purged)).toBe(true);
  const kinds = new Set(outcomes.flatMap(({ value }) => value?.kind ?? []));
  expect(kinds).toEqual(new Set(['decided', 'fenced', 'duplicate', 'name_taken']));
});

test('the journal in memory', async () => {
  const random = new Random(1);
  const real = await Journal.open(join(dir, 'journal.db'), 'node');
  onTestFinished(() => real.close());
  const wait = async () => {};
  const model = new SimulatedJournal({ journal: { written: new Map() }, wait, beforeWrite: wait });
  const [id, generation] = [() => random.pick(IDS), () => 1 + random.below(5)];
  const record = () => ({
    epoch: 1,
    sequence: 2,
    metadata: { generation: generation(), checksum: random.hex(4), round: random.hex(4) },
    changes: [[random.hex(4), null]],
    pack: random.pick([undefined, Buffer.from(random.hex(8), 'hex')]),
  });
  const once = (repos) => [...new Set(repos)].sort();
  // A node holds one precommitted round at a time, and these calls keep to no such rule.
  const unresolved = real.unresolved.bind(real);
  real.unresolved = () => unresolved().then(once);
  const outcomes = await compare(
    real,
    model,
    {
      history: () => [id()],
      summaries: () => [IDS],
      unresolved: () => [],
      uncheckpointed: () => [],
      listRepositories: () => [random.pick(['', ...IDS]), 2],
      stateLines: () => [{ after: random.pick(['', ...IDS]), through: random.pick([undefined, ...IDS]), limit: 2 }],
      fence: () => [id(), random.below(9)],
      precommit: () => [id(), record()],
      commit: () => [id(), generation()],
      abort: () => [id()],
      install: () => [id(), record()],
      checkpoint: () => [id(), generation()],
      forget: () => [id()],
    },
    random,
  );
  expect(outcomes.some(({ value }) => value?.precommitted && value.unsynced.length > 0)).toBe(true);
  expect(outcomes).toContainEqual({ isTaken: true });
});

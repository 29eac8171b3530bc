import { Transaction } from 'comitia/voting';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Model } from './model.js';
import { watch } from './watch.js';

const RUNS = 900;

const votersOf = (weights) => weights.map((weight, index) => ({ name: `v${index}`, weight }));

const anyOptions = fc
  .array(fc.integer({ min: 0, max: 3 }), { minLength: 1, maxLength: 5 })
  .filter((weights) => weights.some(Boolean))
  .chain((weights) => {
    const total = weights.reduce((a, b) => a + b);
    const least = Math.floor(total / 2) + 1;
    const threshold = fc.oneof(fc.constant(least), fc.integer({ min: least, max: total }));
    return fc.record({ voters: fc.constant(votersOf(weights)), threshold });
  });

const anyScript = anyOptions.chain((options) => {
  const voter = fc.constantFrom(...options.voters.map(({ name }) => name));
  const vote = (value) => fc.tuple(fc.constant('vote'), voter, value);
  // Mostly agreement, or few scripts would get past their first subtransaction.
  const step = fc.oneof(
    { weight: 48, arbitrary: vote(fc.constant('a')) },
    { weight: 8, arbitrary: vote(fc.constantFrom('b', 'c', '')) },
    { weight: 3, arbitrary: fc.tuple(fc.constant('withdraw'), voter) },
    { weight: 1, arbitrary: fc.constant(['cancel']) },
  );
  return fc.record({ options: fc.constant(options), steps: fc.array(step, { maxLength: 40, size: 'max' }) });
});

/** Plays a script on the library alone, and reports all that can be seen of it after each step. */
async function observe({ options, steps }) {
  const transaction = new Transaction(options);
  const votes = [];
  const states = [];
  for (const [action, voter, value] of steps) {
    if (action === 'vote') votes.push(watch(transaction.vote(voter, value)));
    else transaction[action](voter);
    await Promise.resolve();
    states.push({
      results: votes.map((result) => result()),
      outcomes: options.voters.map(({ name }) => transaction.outcome(name)),
      subtransactions: transaction.subtransactions(),
    });
  }
  return states;
}

function predict({ options, steps }) {
  const model = new Model(options);
  const votes = [];
  const states = steps.map(([action, voter, value]) => {
    if (action === 'vote') votes.push(model.vote(voter, value));
    else model[action](voter);
    return {
      results: votes.map((result) => result()),
      outcomes: options.voters.map(({ name }) => model.outcome(name)),
      subtransactions: model.subtransactions.map(({ state, value, ballots }) => ({
        state,
        value,
        votes: [...ballots].map(([voter, value]) => ({ voter, value })),
      })),
    };
  });
  const outcomes = states.flatMap((state) => state.outcomes.map((outcome) => `outcome ${outcome}`));
  return { states, reached: new Set([...model.reached, ...outcomes]) };
}

async function agreesWithModel(script) {
  expect(await observe(script)).toEqual(predict(script).states);
}

describe('the library does what the model does', () => {
  test('on any script', async () => {
    await fc.assert(fc.asyncProperty(anyScript, agreesWithModel), { numRuns: RUNS });
  });

  // `fc.pre` discards the scripts that miss the rule, and fails the test if too few reach it.
  test.each([
    ['case 1', 'an aborted voter gets an error on every later vote'],
    ['case 2', 'a vote goes to a subtransaction that lacks it'],
    ['case 2: several lack the vote', 'it goes to the oldest'],
    ['case 2: open', 'it waits for the result'],
    ['case 2: decided', 'a late voter learns the decision'],
    ['case 2: failed', 'a late voter learns of the failure'],
    ['case 3', 'a voter that has committed all of them opens another'],
    ['decided', 'a value reaches the threshold'],
    ['failed by a vote', 'no value can reach the threshold any more'],
    ['failed by a withdrawal', 'a voter that was needed is gone'],
    ['withdrawal takes a vote back', 'it no longer counts'],
    ['vote of weight zero', 'it follows the result'],
    ['vote refused: withdrawn', 'a withdrawn voter stays out'],
    ['vote refused: cancelled', 'nothing follows a cancellation'],
    ['vote refused: invalid', 'a voter has one vote under way'],
    ['outcome committed', 'it committed every subtransaction'],
    ['outcome pending', 'it has more to vote on'],
    ['outcome aborted', 'it lost a vote'],
    ['outcome withdrawn', 'it left early'],
    ['outcome cancelled', 'it was cut short'],
  ])('%s (%s)', async (rule) => {
    const property = fc.asyncProperty(anyScript, async (script) => {
      fc.pre(predict(script).reached.has(rule));
      await agreesWithModel(script);
    });
    await fc.assert(property, { numRuns: 50 });
  });

  test('in which options it accepts', () => {
    const seen = new Set();
    const weights = fc.array(fc.integer({ min: -1, max: 4 }), { maxLength: 5 });
    const property = fc.property(weights.map(votersOf), fc.integer({ min: -1, max: 12 }), (voters, threshold) => {
      const create = () => new Transaction({ voters, threshold });
      const allowed = Model.allows({ voters, threshold });
      seen.add(allowed);
      if (allowed) expect(create().threshold).toBe(threshold);
      else expect(create).toThrow(expect.objectContaining({ code: 'invalid' }));
    });
    fc.assert(property, { numRuns: RUNS });
    expect(seen).toEqual(new Set([true, false]));
  });
});

describe('whatever the model says', () => {
  test('a decision has the threshold behind it, and is never changed', async () => {
    const property = fc.asyncProperty(anyScript, async (script) => {
      const { voters, threshold } = script.options;
      const decisions = [];
      for (const { subtransactions } of await observe(script)) {
        subtransactions.forEach(({ state, value, votes }, index) => {
          if (index in decisions) expect({ state, value }).toEqual(decisions[index]);
          else if (state !== 'open') decisions[index] = { state, value };
          const backers = voters.filter(({ name }) =>
            votes.some((vote) => vote.voter === name && vote.value === value),
          );
          expect(backers.reduce((sum, { weight }) => sum + weight, 0) >= threshold).toBe(state === 'decided');
        });
      }
    });
    await fc.assert(property, { numRuns: RUNS / 3 });
  });

  test('voters that agree all commit, in whatever order they run', async () => {
    const property = fc.asyncProperty(
      anyOptions,
      fc.array(fc.string()),
      fc.scheduler(),
      async (options, values, turns) => {
        const transaction = new Transaction(options);
        const run = async ({ name }) => {
          for (const [index, value] of values.entries()) {
            await turns.schedule(Promise.resolve());
            expect(await transaction.vote(name, value)).toBe(index);
          }
        };
        await turns.waitFor(Promise.all(options.voters.map(run)));
        expect(transaction.subtransactions().map(({ value }) => value)).toEqual(values);
        for (const { name } of options.voters) expect(transaction.outcome(name)).toBe('committed');
      },
    );
    await fc.assert(property);
  });
});

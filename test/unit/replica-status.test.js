import { expect, test } from 'vitest';
import { hasCommitted, holdsState, replicaStatus } from '../../dist/coordinator/cluster/replica-status.js';

const at = (generation, round = `round ${generation}`) => ({ generation, round, checksum: `sum ${generation}` });
const intact = (state, more) => ({ condition: 'intact', ...state, ...more });
const RECORD = { ...at(5), forkedAt: 3 };

test('a round from before a fork is not taken for the one that made the fork', () => {
  const [report, record] = [intact(at(4), { precommitted: 5 }), { ...at(5), forkedAt: 5 }];
  expect(replicaStatus(report, record)).toBe('diverged');
  expect(replicaStatus(report, record, at(5))).toBe('precommitted');
});

test.each([
  ['current', intact(at(5))],
  ['current', intact(at(5), { precommitted: 6 })],
  ['ahead', intact(at(6))],
  ['precommitted', intact(at(4), { precommitted: 5 })],
  ['precommitted', intact(at(4), { precommitted: 5 }), at(5)],
  ['behind', intact(at(4), { precommitted: 5 }), at(5, 'a round that was aborted')],
  ['behind', intact(at(3), { precommitted: 4 })],
  ['diverged', intact(at(5, 'another round with the same refs'))],
  ['diverged', intact(at(5), { checksum: 'other refs' })],
  ['diverged', intact(at(2))],
  ['damaged', { ...at(5), condition: 'damaged' }],
  ['missing', { ...at(0), condition: 'missing' }],
  ['offline', undefined],
])('a replica is %s with the report %j', (status, report, ...pending) => {
  expect(replicaStatus(report, RECORD, ...pending)).toBe(status);
  expect(hasCommitted(status)).toBe(['current', 'ahead'].includes(status));
  expect(holdsState(status)).toBe(['current', 'ahead', 'precommitted'].includes(status));
});

import { expect, test } from 'vitest';
import { lookUp, POINTS } from '../helpers/fault-points.js';
import { Server } from '../helpers/server.js';

test('every fault point is a method that a trap can wrap', async () => {
  for (const point of Object.values(POINTS).flatMap(Object.values)) {
    const { method, loadPrototype } = lookUp(point);
    expect((await loadPrototype())[method], point).toBeTypeOf('function');
  }
});

test('an unknown fault point fails at once', async () => {
  expect(() => POINTS.Jornal).toThrow('Jornal is not a fault point');
  expect(() => POINTS.Journal.comit).toThrow('Journal.comit is not a fault point');
  const trap = new Server('unstarted', [], {}).trap('before', 'Journal.comit', 'kill');
  await expect(trap).rejects.toThrow('Journal.comit is not a fault point');
});

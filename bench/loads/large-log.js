import { ZERO } from '../client.js';
import { expectCount, pushRefs, refNames } from '../many-refs.js';

const PUSHES = 5;
const READERS = 5;

export default {
  work: 'Five readers of the log after five pushes of 100,000 refs',
  async prepare({ cluster, scaled }) {
    const { name, path, commits } = await cluster.seed();
    const names = refNames(scaled(100_000));
    for (let push = 0, old = ZERO; push < PUSHES; old = commits[push++ % 2]) {
      await pushRefs(
        cluster,
        name,
        names.map((ref) => [old, commits[push % 2], ref]),
        { atomic: true },
      );
    }
    await cluster.settled(name, 300_000);
    // The load begins with none of the memory that the pushes took.
    await cluster.coordinator.restart();
    const read = async () => {
      let count = 0;
      for (let query = 'after=2'; query; ) {
        const { entries, next } = await cluster.ok('GET', `${path}/log?${query}`);
        for (const { updates } of entries) count += updates.length;
        query = next && `cursor=${next}`;
      }
      expectCount('the log', count, PUSHES * names.length);
    };
    return async () => {
      await Promise.all(Array.from({ length: READERS }, read));
      return 'each got every update';
    };
  },
};

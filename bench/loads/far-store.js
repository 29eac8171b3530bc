import { Link } from '../../.build/helpers/link.js';

const ROUND_TRIP_MS = 200;
const BURSTS = 5;
let link;

export default {
  work: '200 reads at once, with PostgreSQL 200 ms away',
  postgres: true,
  async options({ postgres, store, defer }) {
    link = await Link.start(() => `127.0.0.1:${postgres.port}`);
    defer(() => link.close());
    return { store: store.replace(/127\.0\.0\.1:\d+/, link.address) };
  },
  /** Each read has a repository and a token of its own, so no two reads can share a query. */
  async prepare({ cluster, scaled }) {
    const readers = [];
    for (let index = 0; index < scaled(200); index++) {
      const name = `read-${index}`;
      await cluster.ok('POST', '/repos', { name });
      const { token } = await cluster.ok('POST', '/tokens', { name, role: 'read', repos: [name], expiresIn: null });
      readers.push(() => cluster.ok('GET', `/repos/${name}/refs`, undefined, { authorization: `Bearer ${token}` }));
    }
    link.delayMs = ROUND_TRIP_MS / 2;
    const ready = async () => {
      const answer = await fetch(`http://${cluster.coordinator.address}/readyz`);
      if (!answer.ok) throw new Error(`/readyz answered ${await answer.text()}`);
    };
    return async () => {
      let longest = 0;
      for (let burst = 0; burst < BURSTS; burst++) {
        const began = performance.now();
        await Promise.all([...readers.map((read) => read()), ready()]);
        longest = Math.max(longest, performance.now() - began);
      }
      return `${BURSTS} bursts answered, each within ${(longest / 1000).toFixed(1)} s`;
    };
  },
};

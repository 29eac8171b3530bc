import { expectOnReplicas, refNames } from '../many-refs.js';

export default {
  work: 'One API write of 200,000 refs',
  async prepare({ cluster, scaled }) {
    const { name, path, commits } = await cluster.seed();
    const updates = refNames(scaled(200_000)).map((ref) => ({ ref, new: commits[1] }));
    const body = JSON.stringify({ updates });
    return async () => {
      await cluster.ok('POST', `${path}/refs`, body, { 'idempotency-key': 'many' });
      await expectOnReplicas(cluster, name, updates.length + 1);
      return 'applied';
    };
  },
};

import { creations, expectOnReplicas, pushRefs, refNames } from '../many-refs.js';

export default {
  work: 'One push of 200,000 refs',
  async prepare({ cluster, scaled }) {
    const { name, commits } = await cluster.seed();
    const commands = creations(refNames(scaled(200_000)), commits[1]);
    return async () => {
      await pushRefs(cluster, name, commands);
      await expectOnReplicas(cluster, name, commands.length + 1);
      return 'applied';
    };
  },
};

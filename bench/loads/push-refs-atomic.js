import { object, ZERO } from '../client.js';
import { expectOnReplicas, pushRefs, refNames } from '../many-refs.js';

export default {
  work: 'One atomic push of 200,000 annotated tags, on PostgreSQL',
  postgres: true,
  async prepare({ cluster, scaled }) {
    const { name, commits } = await cluster.seed();
    const names = refNames(scaled(200_000), 'refs/tags/many');
    const tags = names.map((ref) =>
      object(
        'tag',
        Buffer.from(
          `object ${commits[1]}\ntype commit\ntag ${ref.slice(10)}\ntagger A <a@example.com> 1 +0000\n\nTag\n`,
        ),
      ),
    );
    const commands = names.map((ref, index) => [ZERO, tags[index].oid, ref]);
    return async () => {
      await pushRefs(cluster, name, commands, { atomic: true, objects: tags });
      await expectOnReplicas(cluster, name, commands.length + 1);
      return 'applied';
    };
  },
};

import { Repo } from '../../.build/helpers/git.js';

const author = { name: 'Bench', email: 'bench@example.com' };

export default {
  work: 'A folder of 500,000 files: reads, an edit, and 100,000 conflicts',
  async prepare({ cluster, scaled }) {
    const count = scaled(500_000);
    const conflicts = scaled(100_000);
    const client = await Repo.init(cluster.dir, '--bare');
    const names = Array.from({ length: count }, (_, index) => `file-${1e6 + index}`);
    const blobOf = (input) => client.git('hash-object', '-w', '--stdin', { input });
    const unchanged = await blobOf('base');
    const commitOf = async (content, ...parent) => {
      const blob = await blobOf(content);
      const tree = await client.git('mktree', {
        input: names.map((name, index) => `100644 blob ${index < conflicts ? blob : unchanged}\t${name}\n`).join(''),
      });
      return client.git('commit-tree', '-m', content, ...parent, tree);
    };
    const base = await commitOf('base');
    const [main, side] = [await commitOf('main', '-p', base), await commitOf('side', '-p', base)];
    await client.git('push', '-q', cluster.gitUrl('wide'), `${main}:refs/heads/main`, `${side}:refs/heads/side`);
    await cluster.settled('wide');
    return async () => {
      const last = names.at(-1);
      const files = [{ path: last, content: 'edited' }];
      await cluster.ok('POST', '/repos/wide/commits', { branch: 'main', message: 'Edit', author, files });
      const edit = await cluster.ok('GET', `/repos/wide/diff?path=${last}`);
      const { entries } = await cluster.ok('GET', '/repos/wide/tree?limit=10000');
      const diff = await cluster.ok('GET', '/repos/wide/diff?to=side');
      const merge = await cluster.api('POST', '/repos/wide/merges', { branch: 'main', from: 'side', author });
      if (!edit.files[0].patch.includes('+edited')) throw new Error('the edit is missing');
      if (entries.length !== Math.min(count, 10_000) || !diff.next) throw new Error('a page is too short');
      if (!merge.body.error?.message.endsWith(`${conflicts - 5} more`)) throw new Error(JSON.stringify(merge.body));
      return 'all answered';
    };
  },
};

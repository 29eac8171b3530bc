import { hash, randomBytes } from 'node:crypto';

export default {
  work: 'Six API commits of 60 MB at once',
  async prepare({ cluster, scaled }) {
    const commits = [];
    for (let index = 0; index < 6; index++) {
      const { path } = await cluster.seed();
      // Half of the commits have one binary file, and half have one text file with escapes and wide characters.
      const bytes = randomBytes(scaled(index % 2 ? 43e6 : 45e6));
      const content = index % 2 ? `€${bytes.toString('base64').replaceAll('/', '\n')}` : undefined;
      const file = content ? { path: 'large', content } : { path: 'large', contentBase64: bytes.toString('base64') };
      const blob = content ? Buffer.from(content) : bytes;
      const oid = hash('sha1', Buffer.concat([Buffer.from(`blob ${blob.length}\0`), blob]));
      const author = { name: 'Bench', email: 'bench@example.com' };
      commits.push({ path, oid, body: JSON.stringify({ branch: 'main', message: 'Large', author, files: [file] }) });
    }
    const commit = async ({ path, oid, body }) => {
      await cluster.ok('POST', `${path}/commits`, body, { 'idempotency-key': oid });
      const { entries } = await cluster.ok('GET', `${path}/tree`);
      if (!entries.some((entry) => entry.oid === oid)) throw new Error(`${path} lacks the file`);
    };
    return async () => {
      await Promise.all(commits.map(commit));
      return 'all committed';
    };
  },
};

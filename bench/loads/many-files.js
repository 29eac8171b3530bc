export default {
  work: 'One API commit of 100,000 files',
  async prepare({ cluster, scaled }) {
    const { name, path } = await cluster.seed();
    const count = scaled(100_000);
    const files = Array.from({ length: count }, (_, index) => ({
      path: `folder-${index % 1000}/file-${index}`,
      content: `content ${index}\n`,
    }));
    const body = JSON.stringify({
      branch: 'main',
      message: 'Many',
      author: { name: 'A', email: 'a@example.com' },
      files,
    });
    return async () => {
      await cluster.ok('POST', `${path}/commits`, body);
      const [replica] = await cluster.settled(name);
      const found = (await replica.git('ls-tree', '-r', '--name-only', 'main')).match(/^folder-/gm).length;
      if (found !== count) throw new Error(`the commit has ${found} of ${count} files`);
      return 'committed';
    };
  },
};

export default {
  work: '9 MB of misnamed fields, and six other bad bodies of 60 MB',
  async prepare({ cluster, scaled }) {
    const { path } = await cluster.seed();
    const filled = (unit) => unit.repeat(scaled(60e6) / unit.length);
    const misnamed = Array.from({ length: scaled(100_000) }, (_, index) => ({
      filename: `folder/file-${index}`,
      contents: 'x'.repeat(20),
      permissions: '100644',
    }));
    const unknown = Array.from({ length: scaled(4e6) }, (_, index) => `"f${index}":0`);
    const requests = [
      [`${path}/commits`, JSON.stringify({ branch: 'main', files: misnamed })],
      [`${path}/commits`, `{${unknown.join()}}`],
      [
        `${path}/commits`,
        `{"files":[{"path":"a","contentBase64":"${filled('AAAA')}!"}],"branch":"main","message":"m","author":{"name":"a","email":"b"}}`,
      ],
      [`${path}/refs`, `{"updates":[${filled('{},')}{}]}`],
      [`${path}/protections`, `{"add":[${filled('0,')}0]}`],
      ['/repos', filled('[')],
      ['/repos', `{"name":"${filled('x')}"}`],
    ];
    return async () => {
      for (const [route, body] of requests) {
        const answer = await cluster.api('POST', route, body);
        const text = JSON.stringify(answer.body);
        if (![400, 413].includes(answer.status) || text.length > 2000)
          throw new Error(`${route} answered ${answer.status} with ${text.length} characters: ${text.slice(0, 100)}`);
      }
      return 'all refused';
    };
  },
};

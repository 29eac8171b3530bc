import { TOKEN } from '../helpers/cluster.js';

export const author = { name: 'Ada Löv', email: 'ada@example.com' };
let count = 0;

/** A new, empty repository, reached through the API alone. */
export async function apiRepository(cluster, options = {}) {
  const name = `content-${++count}`;
  await cluster.ok('POST', '/repos', { name, ...options });
  const at = (route, query = {}) => `/repos/${name}/${route}?${new URLSearchParams(query)}`;
  const tryCommit = (files, fields = {}, ...rest) =>
    cluster.api('POST', at('commits'), { branch: 'main', message: 'change', author, files, ...fields }, ...rest);
  return {
    name,
    tryCommit,
    /** `files` may be `{path: content}`. Returns the commit. */
    async commit(files, fields) {
      const list = Array.isArray(files) ? files : Object.entries(files).map(([path, content]) => ({ path, content }));
      const { status, body } = await tryCommit(list, fields);
      if (status !== 201) throw new Error(`the commit was answered ${status}: ${JSON.stringify(body)}`);
      return body.commit;
    },
    merge: (fields, headers) => cluster.api('POST', at('merges'), { branch: 'main', author, ...fields }, headers),
    try: (route, query) => cluster.api('GET', at(route, query)),
    get: (route, query) => cluster.ok('GET', at(route, query)),
    fetch: (route, query, init) =>
      fetch(`${cluster.url}/api/v1${at(route, query)}`, { headers: { authorization: `Bearer ${TOKEN}` }, ...init }),
    async bytes(route, query) {
      const response = await this.fetch(route, query);
      if (!response.ok) throw new Error(await response.text());
      return Buffer.from(await response.arrayBuffer());
    },
    async paths(rev = 'HEAD') {
      const { entries } = await this.get('tree', { rev, recursive: true });
      return entries.filter((entry) => entry.type !== 'folder').map((entry) => entry.path);
    },
  };
}

import { hash, randomBytes } from 'node:crypto';

const unique = () => randomBytes(6).toString('hex');
const author = { name: 'Test', email: 'test@example.com' };
const scope = { role: 'read', repos: ['in/app'] };

/** The LFS object whose content is the body `{}`. */
const LFS_OID = hash('sha256', '{}');

function publicKey() {
  const blob = Buffer.concat([Buffer.from('\0\0\0\x0bssh-ed25519\0\0\0\x20'), randomBytes(32)]);
  return `ssh-ed25519 ${blob.toString('base64')}`;
}

const newToken = () => ({ name: 'new', ...scope, expiresIn: 3600 });
const newKey = () => ({ key: publicKey(), ...scope });
const newWebhook = ({ url }) => ({ url, repos: ['none'] });

/** A tenant's webhook, which a restore adds whatever its host is. */
async function ownWebhook(cluster) {
  const webhook = { id: unique() + unique(), url: cluster.url, repos: ['in/none'], secret: 's', createdAt: 0 };
  await cluster.ok('POST', '/backup/settings', { restrictedWebhooks: [{ ...webhook, owner: 'someone' }] });
  return { id: webhook.id, outsider: 404 };
}
const newRepo = () => ({ name: `in/${unique()}` });

/** The repository is empty and the target is the cluster itself, so no push can change anything. */
async function newMirror(cluster) {
  const { name } = await cluster.ok('POST', '/repos', newRepo());
  return { repo: name, url: `${cluster.url}/${name}.git` };
}

async function mirrorId(cluster) {
  return { id: (await cluster.ok('POST', '/push-mirrors', await newMirror(cluster))).id };
}
const newPolicy = () => ({ name: unique(), repos: ['in/unused'], denyForce: true });
const storedPolicy = async (c) => ({ id: (await c.ok('POST', '/policies', newPolicy())).id, outsider: 404 });

const newIssuer = ({ url }) => ({ name: unique(), url: `${url}/${unique()}`, audience: 'comitia' });

/** The cluster stands in for the issuer, which need not answer. There is a limit on issuers, so the others go first. */
async function withoutIssuers(cluster) {
  for (const { name } of (await cluster.ok('GET', '/issuers')).issuers) await cluster.ok('DELETE', `/issuers/${name}`);
  return newIssuer(cluster);
}

const onlyIssuer = async (c) => ({ id: (await c.ok('POST', '/issuers', await withoutIssuers(c))).name });
const signInChecks = { state: 's', nonce: 'n', verifier: 'v' };

async function deletedRepo(cluster) {
  const repo = `id:${(await cluster.ok('POST', '/repos', newRepo())).id}`;
  await cluster.ok('DELETE', `/repos/${repo}`);
  return { repo };
}

/**
 * A line for each route, under the route's name: `[who may, request]`.
 *
 * Who may is `anyone`, `token`, `public`, `read`, `write`, `admin`, `create`, `backup` or `cluster`.
 * It is stated again here on purpose.
 * The request is a function that is given the cluster, and makes one that succeeds. It may be left out, and so may
 * each of its fields: `body`, `query`, `repo` (by default `in/app`, which has `file` on `main`), and the path's other
 * parameters such as `id`. `status` is for a request that gets past the guard and then fails. `outsider` is what an
 * admin of other repositories gets, where the path names none.
 */
export const ROWS = {
  health: ['anyone'],
  ready: ['anyone'],
  openApi: ['anyone'],
  repositories: ['token'],
  createRepository: ['create', () => ({ body: newRepo() })],
  fork: ['create', () => ({ body: newRepo(), outsider: 404 })],
  usage: ['token'],
  repository: ['read'],
  repositoryInfo: ['public'],
  updateRepository: ['admin', () => ({ body: { defaultBranch: 'main' } })],
  deleteRepository: ['admin', async (c) => ({ repo: (await c.ok('POST', '/repos', newRepo())).name })],
  restoreRepository: ['admin', deletedRepo],
  purgeRepository: ['admin', deletedRepo],
  verifyRepository: ['cluster'],
  repairRepository: ['cluster'],
  acceptDataLoss: ['cluster', () => ({ body: { node: 'node-1' }, status: 409 })],
  protections: ['read'],
  setProtections: ['admin', () => ({ body: { rules: [{ pattern: `refs/${unique()}` }] } })],
  changeProtections: ['admin', () => ({ body: { add: [{ pattern: `refs/${unique()}` }] } })],
  lfsObjects: ['read'],
  downloadLfsObject: [
    'public',
    async (c) => {
      for (const repo of ['app', 'open']) await c.ok('PUT', `/repos/in%2F${repo}/lfs/object?oid=${LFS_OID}`, '{}');
      return { query: { oid: LFS_OID } };
    },
  ],
  uploadLfsObject: ['write', () => ({ query: { oid: LFS_OID }, body: {} })],
  missingLfsObjects: ['write', () => ({ body: { objects: [] } })],
  lfsLocks: ['read'],
  lockLfsPath: ['write', () => ({ body: { path: unique() } })],
  unlockLfsPath: ['write', () => ({ query: { id: 'unknown' }, status: 404 })],
  pruneLfsObjects: ['admin'],
  createPolicy: ['admin', () => ({ body: newPolicy(), outsider: 403 })],
  policies: ['admin'],
  policy: ['admin', storedPolicy],
  replacePolicy: ['admin', async (c) => ({ ...(await storedPolicy(c)), body: newPolicy() })],
  deletePolicy: ['admin', storedPolicy],
  repositoryPolicies: ['write'],
  optimizeRepository: ['cluster'],
  refs: ['public'],
  writeRefs: ['write', () => ({ body: { updates: [{ ref: `refs/tags/${unique()}`, new: 'main' }] } })],
  log: ['read'],
  raw: ['public', () => ({ query: { path: 'file' } })],
  tree: ['public'],
  commits: ['public'],
  diff: ['public'],
  patch: ['public'],
  archive: ['public'],
  commit: [
    'write',
    () => ({ body: { branch: 'main', message: 'm', author, files: [{ path: 'f', content: unique() }] } }),
  ],
  compare: ['public', () => ({ query: { from: 'main' } })],
  grep: ['public', () => ({ query: { q: 'a' } })],
  blame: ['public', () => ({ query: { path: 'file' } })],
  revert: [
    'write',
    () => ({ body: { branch: 'main', commit: 'main', author, dryRun: true, mainline: 2 }, status: 400 }),
  ],
  cherryPick: ['write', () => ({ body: { branch: 'main', commit: 'main', author } })],
  createTag: ['write', () => ({ body: { name: unique(), target: 'main', message: 'tag', tagger: author } })],
  merge: ['write', () => ({ body: { branch: 'main', from: 'main', author } })],
  git: ['cluster', () => ({ body: { args: ['tag', unique()] } })],
  mirror: ['cluster', (c) => ({ body: { url: c.gitUrl('in/app') } })],
  createToken: ['admin', () => ({ body: newToken(), outsider: 403 })],
  tokens: ['admin'],
  revokeToken: ['admin', async (c) => ({ id: (await c.ok('POST', '/tokens', newToken())).id, outsider: 404 })],
  addKey: ['admin', () => ({ body: newKey(), outsider: 403 })],
  keys: ['admin'],
  removeKey: ['admin', async (c) => ({ id: (await c.ok('POST', '/keys', newKey())).id, outsider: 404 })],
  addIssuer: ['cluster', async (c) => ({ body: await withoutIssuers(c) })],
  issuers: ['cluster'],
  issuer: ['cluster', onlyIssuer],
  changeIssuer: ['cluster', async (c) => ({ ...(await onlyIssuer(c)), body: { keysLastFor: 60 } })],
  removeIssuer: ['cluster', onlyIssuer],
  signInOptions: ['anyone'],
  beginSignIn: ['anyone', ({ url }) => ({ id: 'unknown', body: { redirectUri: url }, status: 404 })],
  finishSignIn: [
    'anyone',
    ({ url }) => ({ id: 'unknown', body: { callback: url, checks: signInChecks }, status: 404 }),
  ],
  // No token is a person. test/sign-in has the requests that succeed.
  addOwnKey: ['token', () => ({ body: { key: publicKey() }, status: 403 })],
  ownKeys: ['token', () => ({ status: 403 })],
  removeOwnKey: ['token', () => ({ id: 'unknown', status: 403 })],
  whoami: ['token'],
  hostKey: ['token'],
  hostKeys: ['token'],
  events: ['token'],
  // This cluster allows no hosts, so only cluster admins have webhooks. test/events has the other admins' webhooks.
  addWebhook: ['cluster', (c) => ({ body: newWebhook(c) })],
  webhooks: ['admin'],
  removeWebhook: ['admin', ownWebhook],
  addPushMirror: ['cluster', async (c) => ({ body: await newMirror(c) })],
  pushMirrors: ['cluster'],
  pushMirror: ['cluster', mirrorId],
  updatePushMirror: ['cluster', async (c) => ({ ...(await mirrorId(c)), body: { paused: true } })],
  syncPushMirror: ['cluster', mirrorId],
  removePushMirror: ['cluster', mirrorId],
  backupPushMirrors: ['cluster'],
  restorePushMirrors: ['cluster', () => ({ body: { mirrors: [] } })],
  audit: ['cluster'],
  restoreAudit: ['cluster', () => ({ body: { entries: [] } })],
  backupRecords: ['backup'],
  bundle: ['backup', () => ({ body: { have: [] } })],
  recreateRepository: [
    'cluster',
    () => ({ body: { ...newRepo(), objectFormat: 'sha1', head: 'refs/heads/main', replicationFactor: 1 } }),
  ],
  restoreSettings: ['cluster', () => ({ body: {} })],
  cluster: ['cluster'],
  metrics: ['token'],
  activity: ['cluster'],
  changes: ['cluster'],
  transactions: ['cluster'],
  addNode: ['cluster', ({ nodes: [{ name, address }] }) => ({ body: { name, address } })],
  updateNode: ['cluster', () => ({ id: 'node-1', body: { state: 'active' } })],
  removeNode: ['cluster', () => ({ id: 'unknown', status: 404 })],
  removeCoordinator: ['cluster', () => ({ id: 'unknown', status: 404 })],
  rebalance: ['cluster', () => ({ body: {} })],
  transaction: ['cluster', () => ({ id: 'unknown', status: 404 })],
};

import { randomBytes } from 'node:crypto';

const unique = () => randomBytes(6).toString('hex');

const author = { name: 'Test', email: 'test@example.com' };

async function ownRepo(cluster) {
  return (await cluster.seed()).name;
}

async function divergedRepo(cluster) {
  const { name, client, commits } = await cluster.seed();
  await client.git('push', cluster.gitUrl(name), `${commits[0]}:refs/heads/old`);
  return name;
}

/**
 * A line for each route that is not a GET, under the route's name: `[actions, request]`.
 *
 * `actions` are those of the entries that the request must add to the audit log. A route that adds none gives its reason
 * instead. The request is the one in test/access/rows.js, unless one is given here because that one changes nothing.
 * `elsewhere` is the action of a request that takes a fault or more machines to succeed, and so has a test of its own.
 */
export const EXPECTED = {
  createRepository: [['repo.create']],
  updateRepository: [['repo.rename'], async (c) => ({ repo: await ownRepo(c), body: { name: unique() } })],
  deleteRepository: [['repo.delete']],
  restoreRepository: [['repo.restore']],
  purgeRepository: [['repo.purge']],
  verifyRepository: ['it only makes replicas equal to the decided state'],
  repairRepository: ['it only makes replicas equal to the decided state'],
  acceptDataLoss: [{ elsewhere: 'repo.accept-data-loss' }],
  setProtections: [['repo.protect']],
  changeProtections: [['repo.protect']],
  optimizeRepository: [['repo.drop'], () => ({ body: { dropUnreachable: true } })],
  writeRefs: [['repo.refs']],
  commit: [['repo.commit']],
  merge: [
    ['repo.merge'],
    async (c) => ({
      repo: await divergedRepo(c),
      body: { branch: 'old', from: 'main', author },
    }),
  ],
  revert: [
    ['repo.commit'],
    async (c) => ({ repo: await ownRepo(c), body: { branch: 'main', commit: 'main', author } }),
  ],
  cherryPick: [
    ['repo.commit'],
    async (c) => ({ repo: await divergedRepo(c), body: { branch: 'old', commit: 'main', author } }),
  ],
  createTag: [['repo.refs']],
  fork: [['repo.create']],
  git: [['repo.git']],
  mirror: [['repo.create', 'repo.mirror'], (c) => ({ repo: unique(), body: { url: c.gitUrl('in/app') } })],
  createToken: [['token.create']],
  revokeToken: [['token.revoke']],
  addKey: [['key.create']],
  removeKey: [['key.revoke']],
  addWebhook: [['webhook.create']],
  removeWebhook: [['webhook.delete']],
  createPolicy: [['policy.create']],
  replacePolicy: [['policy.update']],
  deletePolicy: [['policy.delete']],
  addIssuer: [['issuer.create']],
  changeIssuer: [['issuer.update']],
  removeIssuer: [['issuer.delete']],
  beginSignIn: ['a sign-in changes no rights'],
  finishSignIn: ['a sign-in changes no rights'],
  addOwnKey: [{ elsewhere: 'key.create' }],
  removeOwnKey: [{ elsewhere: 'key.revoke' }],
  addPushMirror: [['mirror.create']],
  updatePushMirror: [['mirror.update']],
  syncPushMirror: ['it only hastens a push that the mirror makes anyway'],
  removePushMirror: [['mirror.delete']],
  restorePushMirrors: [{ elsewhere: 'mirror.create' }],
  uploadLfsObject: ["uploads are only in the repository's log"],
  missingLfsObjects: ["uploads are only in the repository's log"],
  lockLfsPath: ["locks are only in the repository's log"],
  unlockLfsPath: [{ elsewhere: 'lfs.force-unlock' }],
  pruneLfsObjects: [{ elsewhere: 'lfs.drop' }],
  bundle: ['it only reads'],
  recreateRepository: [['repo.create']],
  restoreSettings: [{ elsewhere: 'host-key.replace' }],
  restoreAudit: [{ elsewhere: 'audit.restore' }],
  addNode: [{ elsewhere: 'node.add' }],
  updateNode: [{ elsewhere: 'node.drain' }],
  removeNode: [{ elsewhere: 'node.remove' }],
  removeCoordinator: [{ elsewhere: 'coordinator.remove' }],
  rebalance: [{ elsewhere: 'cluster.rebalance' }],
};

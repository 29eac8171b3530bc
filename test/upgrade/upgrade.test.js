/**
 * A cluster of an earlier release is upgraded to this checkout under load. The tests of one cluster are the steps of one
 * story, so choose them by the name of their `describe`.
 */

import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Webhook } from 'standardwebhooks';
import { afterAll, beforeAll, beforeEach, describe, expect } from 'vitest';
import { VERSION } from '../../dist/common/version.js';
import { BUILD_TIMEOUT_MS } from '../helpers/cache.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { GitServer } from '../helpers/git-server.js';
import { newKeyPair } from '../helpers/key-pair.js';
import { Postgres } from '../helpers/postgres.js';
import { findProgram, testUnless } from '../helpers/programs.js';
import { BIN } from '../helpers/server.js';
import { until } from '../helpers/wait.js';
import { Load } from './load.js';
import { buildRelease, RELEASES, whyMissing } from './releases.js';
import { upgradeCoordinators, upgradeNodes } from './rollout.js';
import { AUTHOR, COORDINATOR_ARGS, contentsOf, KEYED_WRITE, MAIN, refsOf, Site, settingsOf } from './site.js';

const ROLLOUT_TIMEOUT_MS = 300_000;

/** The manual's order runs on both stores. What does not depend on the order or the store runs only once. */
const PLANS = [
  { name: 'SQLite, nodes first', steps: [upgradeNodes, upgradeCoordinators], triesOldTools: true },
  { name: 'PostgreSQL, nodes first', steps: [upgradeNodes, upgradeCoordinators], triesOldTools: true, postgres: true },
  { name: 'SQLite, coordinator first', steps: [upgradeCoordinators, upgradeNodes], triesOldBackup: true },
];

describe.each(RELEASES.flatMap((commit) => PLANS.map((plan) => [commit.slice(0, 7), plan.name, commit, plan])))(
  'from %s on %s',
  (_short, _name, commit, plan) => describeUpgrade(commit, plan),
);

function describeUpgrade(commit, plan) {
  const missing = whyMissing(commit) || (plan.postgres && !findProgram('postgres') && 'it needs postgres on PATH');
  const test = testUnless(missing);
  let postgres;
  let site;
  let load;
  let isUpgraded = false;

  beforeAll(async () => {
    if (missing) return;
    site = new Site(await buildRelease(commit));
    if (plan.postgres) postgres = await Postgres.start();
    await site.start(await postgres?.database());
  }, BUILD_TIMEOUT_MS);

  afterAll(async () => {
    await site?.stop();
    await postgres?.stop();
  });

  if (plan.triesOldBackup) {
    test("this checkout refuses to restore into the release's cluster, which would leave out the protections", async () => {
      const args = ['backup', 'restore', site.backup.folder, '--repo', 'team/app', '--as', 'early'];
      await expect(site.cli(...args, { bin: BIN })).rejects.toThrow('the cluster is older than this command');
      await expect(site.admin.repository('early')).rejects.toThrow('there is no repository');
    });
  }

  test(
    'writes succeed in every mixed state, and old and new nodes repair each other',
    async () => {
      load = await Load.start(site);
      try {
        for (const step of plan.steps) await step(site, load);
        await load.progress();
      } finally {
        await load.stop();
      }
      expect(load.failures).toEqual([]);
      const { nodes, coordinators } = await site.admin.cluster({ fresh: true });
      expect([...nodes, ...coordinators].filter(({ version }) => version !== VERSION)).toEqual([]);
      isUpgraded = true;
    },
    ROLLOUT_TIMEOUT_MS,
  );

  describe('afterwards', () => {
    beforeEach(() => {
      if (!missing && !isUpgraded) throw new Error('the upgrade has not finished');
    });

    test('no acknowledged write is lost, and every replica is current and sound', () => expectAllData(site, load));
    test('credentials, protections and idempotency keys hold as before', () => expectSameRules(site));
    test('the webhook has been sent every write, under its old secret', () => expectDeliveries(site));
    test('Git follows a rename from before', () => followOldRename(site));
    test('a force-push and a deletion from before can be undone', () => undoOldMistakes(site));

    if (plan.triesOldTools) {
      test("the release's commands work", (context) => useOldCommands(site, context));
      test("the release's client works", () => useOldClient(site));
      test("the release's commands add to their backup, and restore it", async (context) => {
        const backup = await extendBackup(site, site.release.bin);
        await expectRestore(site, site.release.bin, backup, context);
      });
    }

    if (plan.triesOldBackup) {
      test("this checkout restores the release's backup", (context) => expectRestore(site, BIN, site.backup, context));
      test("this checkout adds to the release's backup, and restores from it", async () => {
        const { folder, contents } = await extendBackup(site, BIN);
        await site.cli('backup', 'restore', folder, '--repo', 'team/app', '--as', 'copy', { bin: BIN });
        await expectOnEveryDisk(site.cluster, 'copy', contents['team/app'].refs);
      });
    }
  });
}

async function expectAllData({ cluster, admin, backup, log }, load) {
  const contents = await contentsOf(admin);
  expect(Object.keys(contents)).toEqual(Object.keys(backup.contents));
  expect(contents).toMatchObject(backup.contents);
  expect(contents['team/app'].refs).toMatchObject(load.refs);
  // A node of the first release copies a replica without the objects that only the log names. Verification adds them.
  const { findings } = await admin.verifyRepository('team/library');
  expect(findings.filter(({ repaired }) => !repaired)).toEqual([]);
  for (const [name, { refs }] of Object.entries(contents)) {
    await expectOnEveryDisk(cluster, name, refs);
    expect((await admin.verifyRepository(name)).findings).toEqual([]);
  }
  // A commit that was retried has been applied once.
  const clone = await Repo.clone(cluster.dir, cluster.gitUrl('team/sha256'), '--mirror');
  expect((await clone.git('rev-list', '--reverse', 'main..load')).split('\n')).toEqual(load.commits);
  expect((await admin.log('team/app')).entries.slice(0, log.length)).toMatchObject(log);
}

async function expectSameRules(site) {
  const { admin } = site;
  expect(await settingsOf(admin)).toMatchObject(site.settings);
  await expect(site.client({ token: site.revokedToken }).refs('team/app')).rejects.toMatchObject({
    code: 'unauthenticated',
  });
  await expect(site.client({ token: site.token }).refs('empty')).rejects.toMatchObject({ code: 'not_found' });
  await expect(admin.writeRefs('team/app', [{ ref: MAIN, new: 'topic' }])).rejects.toMatchObject({ code: 'protected' });
  expect(await admin.writeRefs(...KEYED_WRITE)).toEqual(site.keyedAnswer);
  await expectOldKeysWork(site, site.coordinators);
}

async function expectOldKeysWork(site, coordinators) {
  const tip = site.backup.contents['team/app'].refs[MAIN];
  for (const coordinator of coordinators) {
    expect(await site.advertisedOverSsh('team/app', coordinator)).toContain(`${tip} ${MAIN}`);
    const client = site.client({ url: `http://${coordinator.address}`, token: site.token });
    expect(await refsOf(client, 'team/app')).toMatchObject({ [MAIN]: tip });
  }
}

async function expectDeliveries({ admin, receiver }) {
  const positionOf = ({ generation, index }) => `${generation}.${index}`;
  const written = (await admin.log('team/app')).entries.map(positionOf);
  await until('the last write is delivered', () =>
    receiver.taken.some((event) => positionOf(event) === written.at(-1)),
  );
  expect([...new Set(receiver.taken.map(positionOf))]).toEqual(written);
  const verifier = new Webhook(receiver.webhook.secret);
  for (const { body, headers } of [receiver.attempts[0], receiver.attempts.at(-1)]) {
    expect(signatureOf(verifier, body, headers)).toBe(headers['webhook-signature']);
  }
}

/** The library's `verify` would refuse a delivery that a slow run has made more than five minutes ago. */
function signatureOf(verifier, body, headers) {
  return verifier.sign(headers['webhook-id'], new Date(headers['webhook-timestamp'] * 1000), body);
}

async function followOldRename(site) {
  const { refs } = site.backup.contents['team/library'];
  const clone = await Repo.clone(site.cluster.dir, site.gitUrl('team/old-name'), '--bare');
  expect(await clone.refs()).toEqual(refs);
  await clone.git('push', 'origin', 'main:followed');
  expect(await refsOf(site.admin, 'team/library')).toEqual({ ...refs, 'refs/heads/followed': refs[MAIN] });
  await clone.git('push', 'origin', ':followed');
}

async function undoOldMistakes({ cluster, admin, backup, overwritten, deleted }) {
  await admin.writeRefs('team/library', [{ ref: MAIN, new: overwritten }]);
  await expectOnEveryDisk(cluster, 'team/library', { ...backup.contents['team/library'].refs, [MAIN]: overwritten });
  await admin.restoreRepository(`id:${deleted.id}`);
  await expectOnEveryDisk(cluster, 'team/deleted', deleted.refs);
}

/** Each command prints for people, since that reads more of the answer than `--json` does. */
async function useOldCommands(site, { onTestFinished }) {
  const { cluster, admin } = site;
  const cli = (line) => site.cli(...line.split(' '));
  expect(await cli('status')).toMatch(/3 of 3 healthy/);

  const sources = join(cluster.dir, 'sources');
  mkdirSync(sources);
  const source = await Repo.init(sources);
  const tip = await source.commit('upstream');
  const upstream = await GitServer.start(sources);
  onTestFinished(() => upstream.stop());
  await site.cli('repo', 'import', sources);
  expect(await refsOf(admin, source.dir.slice(sources.length + 1))).toEqual({ [MAIN]: tip });

  await cli('repo create tool');
  await cli(`repo mirror tool ${upstream.urlOf(source)}`);
  expect(await cli('ref write tool refs/heads/next main --trace')).toMatch(/precommit/);
  await cli('git tool -- tag v1 next');
  await cli('repo protect tool refs/tags/*');
  await cli('repo rename tool tools');
  await cli('repo optimize tools');
  await cli('repo verify tools');
  await expectOnEveryDisk(cluster, 'tools', { [MAIN]: tip, 'refs/heads/next': tip, 'refs/tags/v1': tip });
  expect(await cli('ref list tools')).toContain('refs/tags/v1');
  expect(await cli('repo show tools')).toMatch(/node-3 +current/);
  expect(await cli('repo log tools')).toMatch(/create.*mirror.*refs.*git.*protect.*rename/s);
  expect(await cluster.cli('ref', 'delete', 'tools', 'refs/tags/v1', { bin: site.release.bin })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/protected/),
  });
  await cli('repo delete tools');
  expect(await cli('repo list --deleted')).toContain('tools');

  const token = await cli('token create reader --repo team/** --expires-in 1d');
  expect(await refsOf(site.client({ token }), 'team/app')).toHaveProperty([MAIN]);
  await cli(`token revoke ${(await admin.tokens()).tokens.find(({ name }) => name === 'reader').id}`);
  await expect(site.client({ token }).refs('team/app')).rejects.toMatchObject({ code: 'unauthenticated' });
  writeFileSync(join(cluster.dir, 'key.pub'), newKeyPair().public);
  await cli('key add key.pub --name desk --repo team/**');
  expect(await cli('key list')).toContain('desk');
  expect(await cli('key host')).toBe(site.hostKey);
  expect(await cli(`webhook add ${site.receiver.url} --repo none`)).toMatch(/^whsec_/);
  expect(await cli('webhook list')).toContain(site.receiver.webhook.id);
}

/** The load and the rollout have made its writes. These are its reads. */
async function useOldClient({ admin }) {
  const name = 'team/notes';
  await admin.createRepository({ name });
  const files = [{ path: 'a.txt', content: 'A' }];
  const { commit } = await admin.commit(name, { branch: 'main', message: 'Start', author: AUTHOR, files });
  const file = await admin.raw(name, { path: 'a.txt' });
  expect([file.commit, await file.text()]).toEqual([commit, 'A']);
  expect((await admin.tree(name)).entries).toMatchObject([{ path: 'a.txt' }]);
  expect((await admin.commits(name)).commits).toMatchObject([{ author: AUTHOR }]);
  expect((await admin.diff(name)).files).toMatchObject([{ path: 'a.txt' }]);
  expect(await (await admin.patch(name)).text()).toContain('+A');
  expect(await (await admin.archive(name, { format: 'tar' })).text()).toContain('a.txt');
  expect((await admin.follow(name, { after: 1 }).next()).value).toMatchObject({
    updates: [{ ref: MAIN, new: commit }],
  });
  await expect(admin.createRepository({ name })).rejects.toMatchObject({ code: 'exists' });
}

/** Adds a backup of the upgraded cluster to a copy of the release's folder. */
async function extendBackup(site, bin) {
  const folder = join(site.cluster.dir, 'extended-backup');
  cpSync(site.backup.folder, folder, { recursive: true });
  await site.cli('backup', 'create', folder, { bin });
  await site.cli('backup', 'verify', folder, { bin });
  return { folder, contents: await contentsOf(site.admin) };
}

/** Restores with the command in `bin`, into an empty cluster of this checkout. */
async function expectRestore(site, bin, { folder, contents }, { onTestFinished }) {
  const target = await Cluster.start({ nodes: 1, args: COORDINATOR_ARGS });
  onTestFinished(() => target.stop());
  await site.cli('backup', 'restore', folder, { bin, env: { COMITIA_URL: target.url } });
  // It presents the restored host key from its next start on.
  await target.coordinator.restart();
  const client = site.client({ url: target.url, retries: 4 });
  expect(await contentsOf(client)).toMatchObject(contents);
  for (const [name, { refs }] of Object.entries(contents)) await expectOnEveryDisk(target, name, refs);
  const settings = await settingsOf(client);
  for (const [kind, items] of Object.entries(site.settings)) {
    expect(settings[kind]).toEqual(expect.arrayContaining(items.map((item) => expect.objectContaining(item))));
  }
  await expectOldKeysWork(site, [target.coordinator]);
}

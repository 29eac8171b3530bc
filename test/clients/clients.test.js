/** Other implementations of Git, used as their users would. Real Git judges what they have sent and received. */

import { randomBytes } from 'node:crypto';
import { mkdirSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect } from 'vitest';
import { BUILD_TIMEOUT_MS } from '../helpers/cache.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, run } from '../helpers/git.js';
import { newKeyPair } from '../helpers/key-pair.js';
import { errorsLogged } from '../helpers/leftovers.js';
import { testUnless } from '../helpers/programs.js';
import { DRIVERS } from './drivers.js';

const MAIN = 'refs/heads/main';
const TOPIC = 'refs/heads/topic';
const TAG = 'refs/tags/v1';
const SCOPE = { role: 'write', repos: ['**'], create: true, expiresIn: 3600 };
const OTHER_ED25519_KEY = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINp/oiky5WaK8Etf+5ulqgduu4X85vXhpaPyn2n4PxSn';
/** Long enough that Git sends a later version as a delta. */
const TEXT = Array.from({ length: 500 }, (_, line) => `line ${line}\n`).join('');

let cluster;
let hostKeys;

beforeAll(async () => {
  cluster = await Cluster.start({ args: ['--ssh-listen', '127.0.0.1:0'] });
  hostKeys = (await cluster.ok('GET', '/host-keys')).keys.map(({ key }) => key);
});
afterAll(() => cluster?.stop());

/** A user of one driver, with a home folder and a token or a key. */
async function newUser(commandLine, transport, trustedKeys = hostKeys) {
  const home = mkdtempSync(join(cluster.dir, 'home-'));
  const env = { HOME: home };
  const { address, sshAddress } = cluster.coordinator;
  if (transport === 'SSH') {
    const pair = newKeyPair();
    const [host, port] = sshAddress.split(':');
    env.SSH_KEY = join(home, '.ssh/id_ecdsa');
    mkdirSync(join(home, '.ssh'));
    writeFileSync(env.SSH_KEY, pair.private, { mode: 0o600 });
    writeFileSync(`${env.SSH_KEY}.pub`, pair.public);
    writeFileSync(join(home, '.ssh/known_hosts'), trustedKeys.map((key) => `[${host}]:${port} ${key}\n`).join(''));
    await cluster.ok('POST', '/keys', { name: 'driver', key: pair.public, ...SCOPE });
  } else {
    env.TOKEN = (await cluster.ok('POST', '/tokens', { name: 'driver', ...SCOPE })).token;
  }
  const [program, ...options] = commandLine(home);
  return {
    url: (name) => (transport === 'SSH' ? `ssh://git@${sshAddress}/${name}.git` : `http://${address}/${name}.git`),
    async drive(repo, ...args) {
      const { code, stderr } = await run(program, [...options, ...args], { cwd: repo.dir, env });
      if (code !== 0) throw new Error(`the driver exited with ${code}: ${stderr}`);
    },
    async clone(name, depth = 0) {
      const repo = new Repo(mkdtempSync(join(home, 'clone-')));
      await this.drive(repo, 'clone', this.url(name), String(depth));
      return repo;
    },
  };
}

async function expectCheckout(clone, commit) {
  expect(await clone.git('symbolic-ref', 'HEAD')).toBe(MAIN);
  expect(await clone.git('rev-parse', 'HEAD')).toBe(commit);
  expect(await clone.git('status', '--porcelain')).toBe('');
  await clone.git('fsck', '--strict');
}

describe.each(DRIVERS)('$name', (driver) => {
  const test = testUnless(driver.missing);
  let commandLine;

  beforeAll(async () => {
    if (!driver.missing) commandLine = await driver.build();
  }, BUILD_TIMEOUT_MS);

  describe.each(driver.wrongHostKey ? ['HTTP', 'SSH'] : ['HTTP'])('over %s', (transport) => {
    test('creates a repository by pushing', async () => {
      const user = await newUser(commandLine, transport);
      const name = `${driver.name}/${transport}`;
      const local = await Repo.init(cluster.dir);
      // More than one packet, and more than a client sends without chunking.
      await local.commit(randomBytes(1_500_000), 'large');
      await local.git('tag', '-a', '-m', 'The first', 'v1');
      await local.commit(TEXT);
      const refs = await local.refs();
      await local.git('remote', 'add', 'origin', user.url(name));

      await user.drive(local, 'push', `${MAIN}:${MAIN}`, `${TAG}:${TAG}`);
      await expectOnEveryDisk(cluster, name, refs);
    });

    test('clones, pushes, fetches and deletes', async () => {
      const user = await newUser(commandLine, transport);
      const { name, path, client: colleague } = await cluster.seed();
      const large = randomBytes(300_000);
      await colleague.commit(large, 'large');
      const base = await colleague.commit(TEXT);
      await colleague.git('tag', '-a', '-m', 'The first', 'v1');
      await colleague.git('push', 'origin', 'main', 'main:stale', 'v1');
      const tag = await colleague.git('rev-parse', TAG);

      const clone = await user.clone(name);
      await expectCheckout(clone, base);
      expect(large.equals(readFileSync(join(clone.dir, 'large')))).toBe(true);
      expect(await clone.refs()).toMatchObject({ [TAG]: tag, 'refs/remotes/origin/stale': base });

      const pushed = await clone.commit(`${TEXT}pushed\n`);
      await clone.git('branch', 'topic');
      await user.drive(clone, 'push', `${MAIN}:${MAIN}`, `${TOPIC}:${TOPIC}`);
      await expectOnEveryDisk(cluster, name, { [MAIN]: pushed, [TOPIC]: pushed, 'refs/heads/stale': base, [TAG]: tag });

      await colleague.git('pull', '--ff-only', 'origin', 'main');
      const theirs = await colleague.commit(`${TEXT}pushed\ntheirs\n`);
      await colleague.git('push', 'origin', 'main', ':stale');
      // The client then offers a commit that the server does not know.
      await clone.commit('not pushed', 'local');
      await user.drive(clone, 'fetch');
      expect(await clone.git('rev-parse', 'origin/main')).toBe(theirs);
      expect(await clone.refs()).not.toHaveProperty(['refs/remotes/origin/stale']);
      await clone.git('fsck', '--strict');

      await user.drive(clone, 'push', `:${TOPIC}`);
      await cluster.ok('PUT', `${path}/protections`, { rules: [{ pattern: 'refs/tags/*' }] });
      await expect(user.drive(clone, 'push', `:${TAG}`)).rejects.toThrow(/protected/);
      await expectOnEveryDisk(cluster, name, { [MAIN]: theirs, [TAG]: tag });
      expect(errorsLogged(cluster)).toEqual([]);
    });

    test('makes a shallow clone, and pushes from it', async () => {
      const user = await newUser(commandLine, transport);
      const { name, commits } = await cluster.seed();

      const clone = await user.clone(name, 1);
      await expectCheckout(clone, commits[1]);
      expect(await clone.git('rev-list', 'HEAD')).toBe(commits[1]);
      expect(await clone.has(commits[0])).toBe(false);

      const pushed = await clone.commit('three');
      await user.drive(clone, 'push', `${MAIN}:${MAIN}`);
      await expectOnEveryDisk(cluster, name, { [MAIN]: pushed });
    });
  });

  if (driver.wrongHostKey) {
    test('refuses a server whose host key is not the known one', async () => {
      const user = await newUser(commandLine, 'SSH', [newKeyPair().public, OTHER_ED25519_KEY]);
      await expect(user.clone('any')).rejects.toThrow(driver.wrongHostKey);
    });
  }

  // It is the key that `comitia key host` prints, and the only one that users of the first release have.
  if (driver.hasEd25519) {
    test('connects when it knows only the Ed25519 host key', async () => {
      const known = hostKeys.filter((key) => key.startsWith('ssh-ed25519 '));
      const user = await newUser(commandLine, 'SSH', known);
      const { name, commits } = await cluster.seed();
      await expectCheckout(await user.clone(name), commits[1]);
    });
  }
});

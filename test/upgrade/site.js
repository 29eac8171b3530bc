import { once } from 'node:events';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import ssh2 from 'ssh2';
import { Receiver } from '../events/receiver.js';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { newKeyPair } from '../helpers/key-pair.js';

export const MAIN = 'refs/heads/main';
export const AUTHOR = { name: 'Test', email: 'test@example.com' };
export const COORDINATOR_ARGS = ['--ssh-listen', '127.0.0.1:0'];
export const RULES = [{ pattern: MAIN }, { pattern: 'refs/tags/v*', allowDelete: true }];
export const KEYED_WRITE = [
  'team/app',
  [{ ref: 'refs/tags/once', new: 'main', old: '0'.repeat(40) }],
  { idempotencyKey: 'before-the-upgrade' },
];

/** A cluster that an earlier release has started and filled, with what its users remember of it. */
export class Site {
  /** Run in reverse by `stop`. */
  #cleanups = [];

  constructor(release) {
    this.release = release;
  }

  /** With the URL of a PostgreSQL database as `store`, there are two coordinators. */
  async start(store) {
    this.cluster = await Cluster.start({ bin: this.release.bin, store, args: COORDINATOR_ARGS });
    this.#cleanups.push(() => this.cluster.stop());
    this.coordinators = [this.cluster.coordinator];
    if (store) this.coordinators.push(await this.cluster.startCoordinator(COORDINATOR_ARGS));
    this.admin = this.client();
    await this.#addSettings();
    await this.#addRepositories();
    this.backup = { folder: join(this.cluster.dir, 'backup'), contents: await contentsOf(this.admin) };
    await this.cli('backup', 'create', this.backup.folder);
    this.log = (await this.admin.log('team/app')).entries;
    this.settings = await settingsOf(this.admin);
  }

  async stop() {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
  }

  /** The release's typed client. Unless told otherwise it does not retry, so that no failure is hidden. */
  client(options) {
    return new this.release.client.Client({ url: this.cluster.url, token: TOKEN, retries: 0, ...options });
  }

  /** Runs a command of the release, which must succeed, and returns its output. */
  async cli(...args) {
    const options = typeof args.at(-1) === 'object' ? args.pop() : {};
    const { code, stdout, stderr } = await this.cluster.cli(...args, { bin: this.release.bin, ...options });
    if (code !== 0) throw new Error(`comitia ${args.join(' ')} exited with ${code}: ${stdout}${stderr}`);
    return stdout.trim();
  }

  /** With the token that the release has minted for `team/**`. */
  gitUrl(name, { address } = this.cluster.coordinator) {
    return `http://x:${this.token}@${address}/${name}.git`;
  }

  /** The refs as Git is told them over SSH, for a user who has only the key and the host key from before. */
  async advertisedOverSsh(name, { sshAddress }) {
    const [host, port] = sshAddress.split(':');
    const hostVerifier = (key) => key.toString('base64') === this.hostKey.split(' ')[1];
    const connection = new ssh2.Client().connect({ host, port, username: 'git', privateKey: this.key, hostVerifier });
    try {
      await once(connection, 'ready');
      const channel = await new Promise((resolve, reject) =>
        connection.exec(`git-upload-pack '${name}.git'`, (error, opened) => (error ? reject(error) : resolve(opened))),
      );
      channel.write('0000');
      return await text(channel);
    } finally {
      connection.end();
    }
  }

  async #addSettings() {
    const { admin } = this;
    const scope = { role: 'write', repos: ['team/**'], create: true, expiresIn: 86_400 };
    this.token = (await admin.createToken({ name: 'team', ...scope })).token;
    const revoked = await admin.createToken({ name: 'leaked', ...scope });
    await admin.revokeToken(revoked.id);
    this.revokedToken = revoked.token;
    const pair = newKeyPair();
    await admin.addKey({ name: 'laptop', key: pair.public, ...scope });
    this.key = pair.private;
    this.hostKey = (await admin.hostKey()).key;
    const owner = { onTestFinished: (cleanup) => this.#cleanups.push(cleanup) };
    this.receiver = await Receiver.start(this.cluster, owner, ['team/app']);
  }

  async #addRepositories() {
    const { admin } = this;
    await this.#push('team/app');
    await admin.setProtections('team/app', RULES);
    this.keyedAnswer = await admin.writeRefs(...KEYED_WRITE);

    await this.#push('team/sha256', '--object-format=sha256');
    await admin.createRepository({ name: 'empty', defaultBranch: 'trunk' });

    const library = await this.#push('team/old-name');
    await admin.optimizeRepository('team/old-name');
    this.overwritten = await library.commit('overwritten');
    await library.git('push', 'origin', 'main');
    await library.git('push', '--force', 'origin', 'main~:main');
    await admin.updateRepository('team/old-name', { name: 'team/library', defaultBranch: 'topic' });

    await this.#push('team/deleted');
    const refs = await refsOf(admin, 'team/deleted');
    this.deleted = { id: (await admin.deleteRepository('team/deleted')).id, refs };
  }

  async #push(name, ...initOptions) {
    const local = await Repo.init(this.cluster.dir, ...initOptions);
    await local.commit(name);
    await local.git('branch', 'topic');
    await local.git('tag', '-a', '-m', 'The first', 'v1');
    await local.commit('more');
    await local.git('remote', 'add', 'origin', this.gitUrl(name));
    await local.git('push', 'origin', 'main', 'topic', 'v1');
    return local;
  }
}

export async function refsOf(client, name) {
  return Object.fromEntries((await client.refs(name)).refs.map(({ ref, oid }) => [ref, oid]));
}

/** By name, what a backup must keep of each repository. */
export async function contentsOf(client) {
  const contents = {};
  for await (const { name, id, objectFormat, defaultBranch } of client.repositories()) {
    const { rules } = await client.protections(name);
    contents[name] = { id, objectFormat, defaultBranch, rules, refs: await refsOf(client, name) };
  }
  return contents;
}

export async function settingsOf(client) {
  return {
    tokens: (await client.tokens()).tokens,
    keys: (await client.keys()).keys,
    webhooks: (await client.webhooks()).webhooks.map(({ id, url, repos }) => ({ id, url, repos })),
  };
}

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { HostKeyView } from '../../dist/api/access.js';
import type { Cluster } from './cluster.js';
import { run } from './git.js';
import type { Env, Server } from './server.js';

let keys = 0;

/** Someone with a key pair and the stock `ssh`, which trusts only the host key that the cluster's API names. */
export class SshUser {
  /** The file of the private key. */
  file = '';
  publicKey = '';
  /** Makes Git connect as this user. */
  env: Env = {};

  /** `keygenArgs` choose the type of key. */
  static async create(cluster: Cluster, ...keygenArgs: string[]): Promise<SshUser> {
    const user = new SshUser();
    user.file = join(cluster.dir, `id-${++keys}`);
    const args = keygenArgs.length > 0 ? keygenArgs : ['-t', 'ed25519'];
    const { code, stderr } = await run('ssh-keygen', ['-q', ...args, '-N', '', '-C', `user-${keys}`, '-f', user.file]);
    if (code !== 0) throw new Error(stderr);
    user.publicKey = readFileSync(`${user.file}.pub`, 'utf8');
    writeFileSync(`${user.file}.hosts`, `comitia ${(await cluster.ok<HostKeyView>('GET', '/host-key')).key}\n`);
    const options = {
      User: 'git',
      IdentityFile: user.file,
      IdentitiesOnly: 'yes',
      IdentityAgent: 'none',
      BatchMode: 'yes',
      HostKeyAlias: 'comitia',
      UserKnownHostsFile: `${user.file}.hosts`,
      StrictHostKeyChecking: 'yes',
    };
    writeFileSync(
      `${user.file}.config`,
      Object.entries(options)
        .map(([key, value]) => `${key} "${value}"\n`)
        .join(''),
    );
    user.env = { GIT_SSH_COMMAND: `ssh -F '${user.file}.config'` };
    return user;
  }

  /** The arguments of `ssh`, up to the command. */
  args({ sshAddress }: Server, ...options: string[]): string[] {
    return ['-F', `${this.file}.config`, ...options, `ssh://${sshAddress}`];
  }
}

import { randomBytes } from 'node:crypto';
import { Gitaly, pushBody, repositoryOf, WITH_GRPC } from '../gitaly/client.js';
import { ZERO } from '../helpers/git.js';
import { SshUser } from '../helpers/ssh.js';

export const WITH_EVERY_DOOR = [...WITH_GRPC, '--ssh-listen', '127.0.0.1:0'];

const AUTHOR = { name: 'Test', email: 'test@example.com' };
let branches = 0;

/** Writes to one repository through every front door. */
export class Doors {
  static async open(cluster) {
    const user = await SshUser.create(cluster);
    await cluster.ok('POST', '/keys', { key: user.publicKey, role: 'write', repos: ['**'] });
    return Object.assign(new Doors(), await cluster.seed(), { cluster, user });
  }

  /**
   * Writes `size` new bytes to a new branch through each door, one door after another. Returns for each door `ok`, or
   * the error that its client shows.
   */
  async write(size = 100) {
    const { cluster, client, name, path, user } = this;
    const branch = () => `door-${++branches}`;
    const commit = async () => {
      await client.git('reset', '-q', '--hard', this.commits[1]);
      await client.commit(randomBytes(size));
    };
    const push = async (remote, env) => {
      await commit();
      const { code, stderr } = await client.try('push', remote, `HEAD:refs/heads/${branch()}`, { env });
      return code === 0 ? 'ok' : stderr;
    };
    const http = await push('origin');
    const ssh = await push(`ssh://${cluster.coordinator.sshAddress}/${name}`, user.env);
    const files = [{ path: 'file', content: randomBytes(size).toString('base64') }];
    const request = { branch: branch(), from: 'main', author: AUTHOR, message: 'Write', files };
    const api = (await cluster.api('POST', `${path}/commits`, request)).body.error?.message ?? 'ok';
    await commit();
    const data = await pushBody(client, `refs/heads/${branch()}`, ZERO);
    const { code, message } = await this.gitaly('PostReceivePack', [
      { repository: repositoryOf(name), gl_id: 'user-1' },
      { data },
    ]);
    return { http, ssh, api, gitaly: code === 'OK' ? 'ok' : message };
  }

  async gitaly(method, requests) {
    const client = new Gitaly(this.cluster.coordinator.grpcAddress);
    return client.call(method, requests).finally(() => client.close());
  }
}

import { join } from 'node:path';
import { run } from '../../.build/helpers/git.js';
import { SshUser } from '../../.build/helpers/ssh.js';
import { bytes, Gitaly, repositoryOf, WITH_GRPC } from '../../test/gitaly/client.js';
import { advertisement, creations, expectCount, pushRefs, refNames } from '../many-refs.js';

const countIn = (text) => text.match(/refs\/heads\/many/g)?.length;

export default {
  work: 'Opening 500,000 refs, and listing and cloning them through every door',
  options: () => ({ args: [...WITH_GRPC, '--ssh-listen', '127.0.0.1:0'] }),
  async prepare({ cluster, scaled, defer }) {
    const { name, path, commits } = await cluster.seed();
    const names = refNames(scaled(500_000));
    for (let start = 0; start < names.length; start += 100_000) {
      await pushRefs(cluster, name, creations(names.slice(start, start + 100_000), commits[1]), { atomic: true });
    }
    await cluster.settled(name, 300_000);
    const user = await SshUser.create(cluster);
    await cluster.ok('POST', '/keys', { key: user.publicKey, role: 'read', repos: ['**'] });
    // The load begins with no replica open, and with none of the memory that the pushes took.
    for (const server of [...cluster.nodes, cluster.coordinator]) {
      await server.kill('SIGTERM');
      await server.start();
    }
    const gitaly = new Gitaly(cluster.coordinator.grpcAddress);
    defer(() => gitaly.close());

    const git = async (protocol, ...args) => {
      const { code, stdout, stderr } = await run('git', ['-c', `protocol.version=${protocol}`, ...args], {
        env: user.env,
      });
      if (code !== 0) throw new Error(stderr);
      return stdout;
    };
    const clone = async (protocol, url) => {
      const dir = join(cluster.dir, `clone-${protocol}-${url.slice(0, 3)}`);
      await git(protocol, 'clone', '--quiet', '--mirror', url, dir);
      return countIn(await git(protocol, '-C', dir, 'show-ref'));
    };
    const ssh = `ssh://${cluster.coordinator.sshAddress}/${name}.git`;
    const listings = {
      'the API': async () => (await cluster.ok('GET', `${path}/refs`)).refs.length - 1,
      'a push advertisement': async () => countIn(await advertisement(cluster, name)),
      'a listing over SSH in v0': async () => countIn(await git(0, 'ls-remote', ssh)),
      'a listing over SSH in v2': async () => countIn(await git(2, 'ls-remote', ssh)),
      "Gitaly's ListRefs": async () => {
        const request = { repository: repositoryOf(name), patterns: [bytes('refs/heads/many')] };
        return (await gitaly.call('ListRefs', request)).responses.flatMap(({ references }) => references).length;
      },
      'a clone in v0': () => clone(0, cluster.gitUrl(name)),
      'a clone in v2': () => clone(2, cluster.gitUrl(name)),
    };
    return async () => {
      for (const [what, list] of Object.entries(listings)) expectCount(what, await list(), names.length);
      return 'five listings and two clones are whole';
    };
  },
};

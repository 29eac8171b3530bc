import { Client } from 'comitia/client';
import { expect } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { run } from '../helpers/git.js';
import { Postgres } from '../helpers/postgres.js';
import { testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';

const SSH = ['--ssh-listen', '127.0.0.1:0'];

testNeeding(
  'postgres',
  'ssh',
  'ssh-keygen',
)('coordinators share tokens, keys and the host key', async ({ onTestFinished }) => {
  const postgres = await Postgres.start();
  onTestFinished(() => postgres.stop());
  const cluster = await Cluster.start({ store: await postgres.database(), nodes: 1, args: SSH });
  onTestFinished(() => cluster.stop());
  const other = await cluster.startCoordinator(SSH);
  const admin = new Client({ url: cluster.url, token: TOKEN });
  const { name } = await cluster.seed();
  const scope = { role: 'read', repos: [name] };

  for (let round = 0; round < 10; round++) {
    const { id, token, expiresAt } = await admin.createToken({ name: 'brief', ...scope, expiresIn: 60 });
    expect((await admin.tokens()).tokens).toMatchObject([{ id, expiresAt }]);
    const holder = new Client({ url: `http://${other.address}`, token });
    await holder.refs(name);
    await admin.revokeToken(id);
    await expect(holder.refs(name)).rejects.toMatchObject({ code: 'unauthenticated' });
  }

  const user = await SshUser.create(cluster);
  const list = ({ sshAddress }) => run('git', ['ls-remote', `ssh://${sshAddress}/${name}`], { env: user.env });
  const { id } = await admin.addKey({ key: user.publicKey, ...scope });
  for (const coordinator of [cluster.coordinator, other])
    expect((await list(coordinator)).stdout).toContain('refs/heads/main');
  await admin.removeKey(id);
  expect((await list(other)).stderr).toContain('Permission denied');

  await admin.addKey({ key: user.publicKey, ...scope });
  await postgres.kill();
  expect((await list(other)).stderr).toContain('the store does not answer');
});

import { spawn } from 'node:child_process';
import crypto, { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import ssh2 from 'ssh2';
import { afterAll, beforeAll, expect } from 'vitest';
import { Sandbox } from '../cli/harness.js';
import { pushBody } from '../gitaly/client.js';
import { expectOnEveryDisk } from '../helpers/checks.js';
import { Cluster } from '../helpers/cluster.js';
import { Repo, run, ZERO } from '../helpers/git.js';
import { testNeeding } from '../helpers/programs.js';
import { SshUser } from '../helpers/ssh.js';
import { until } from '../helpers/wait.js';

const test = testNeeding('ssh', 'ssh-keygen');
const LISTEN = ['--ssh-listen', '127.0.0.1:0'];

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ args: [...LISTEN, '--max-pack-size', '12MiB'] });
});
afterAll(() => cluster?.stop());

const urlOf = (name, { coordinator } = cluster) => `ssh://${coordinator.sshAddress}/${name}.git`;

async function member(scope = {}, keygenArgs = [], of = cluster) {
  const user = await SshUser.create(of, ...keygenArgs);
  const added = await of.ok('POST', '/keys', {
    key: user.publicKey,
    role: 'write',
    repos: ['**'],
    create: true,
    ...scope,
  });
  return Object.assign(user, { id: added.id, name: added.name, fingerprint: added.fingerprint });
}

/** A running `ssh` whose input stays open. */
function start(user, command, options = [], { coordinator } = cluster) {
  const child = spawn('ssh', [...user.args(coordinator, ...options), command].filter(Boolean));
  const session = { child, output: '' };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (session.output += chunk));
  child.stdin.on('error', () => {});
  session.status = once(child, 'close').then(([status]) => status);
  session.said = (text) => until(`ssh has said ${text}`, () => session.output.includes(text));
  return session;
}

test.each([0, 2])('pushes, clones and fetches in protocol v%i', async (version) => {
  const user = await member();
  const name = `team/v${version}`;
  const git = (repo, ...args) => repo.git('-c', `protocol.version=${version}`, ...args, { env: user.env });
  const local = await Repo.init(cluster.dir);
  await local.commit(randomBytes(6 * 2 ** 20), 'large');
  await git(local, 'push', urlOf(name), 'main');
  const clone = new Repo(join(cluster.dir, `clone-v${version}`));
  await git(local, 'clone', urlOf(name), clone.dir);
  const second = await local.commit('second');
  await git(local, 'push', urlOf(name), 'main');
  const { stderr } = await clone.try('-c', `protocol.version=${version}`, 'pull', {
    env: { ...user.env, GIT_TRACE_PACKET: '1' },
  });
  expect(stderr.includes('< version 2')).toBe(version === 2);
  expect(await clone.git('rev-parse', 'HEAD')).toBe(second);
  await git(local, 'push', urlOf(name), 'main');
  await expectOnEveryDisk(cluster, name, { 'refs/heads/main': second });
  const { entries } = await cluster.ok('GET', `/repos/${encodeURIComponent(name)}/log`);
  expect(entries.at(-1).actor).toEqual({ tokenId: user.id, name: user.name });
});

test('a transfer outlives changes of the session key, and a push that breaks off leaves nothing', async () => {
  const { name, client, commits } = await cluster.seed();
  const user = await member();
  const env = { GIT_SSH_COMMAND: `${user.env.GIT_SSH_COMMAND} -o RekeyLimit=256K` };
  const commit = await client.commit(randomBytes(4 * 2 ** 20), 'large');
  const body = await pushBody(client, 'refs/heads/broken', ZERO);
  const broken = start(user, `git-receive-pack '${name}'`);
  broken.child.stdin.write(body.subarray(0, -1000));
  await until('the pack is being staged', () => readdirSync(join(cluster.nodes[0].dir, 'quarantine')).length > 0);
  broken.child.kill('SIGKILL');
  await cluster.tidy();
  expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[1] });

  await client.git('push', urlOf(name), 'main', { env });
  await client.git('clone', urlOf(name), 'again', { env });
  expect(await client.git('-C', 'again', 'rev-parse', 'HEAD')).toBe(commit);
});

test.each(['rsa 2048', 'ecdsa 256', 'ecdsa 521'])('takes a key of the type %s', async (kind) => {
  const [type, bits] = kind.split(' ');
  const user = await member({}, ['-t', type, '-b', bits]);
  expect((await run('ssh-keygen', ['-lf', user.file])).stdout).toContain(` ${user.fingerprint} `);
  expect((await run('ssh', user.args(cluster.coordinator, '-T'))).stderr).toContain(`known as ${user.name}`);
});

test('presents an Ed25519, an ECDSA and an RSA host key', async () => {
  const user = await member();
  const logIn = (algorithm) => run('ssh', user.args(cluster.coordinator, '-T', '-o', `HostKeyAlgorithms=${algorithm}`));
  expect((await logIn('ecdsa-sha2-nistp256')).stderr).toContain('Host key verification failed');
  const { keys } = await cluster.ok('GET', '/host-keys');
  expect(keys.map(({ key }) => key.split(' ')[0])).toEqual(['ssh-ed25519', 'ecdsa-sha2-nistp256', 'ssh-rsa']);
  expect(await cluster.ok('GET', '/host-key')).toEqual(keys[0]);
  writeFileSync(`${user.file}.hosts`, keys.map(({ key }) => `comitia ${key}\n`).join(''));
  for (const algorithm of ['ssh-ed25519', 'ecdsa-sha2-nistp256', 'rsa-sha2-512', 'rsa-sha2-256'])
    expect((await logIn(algorithm)).stderr).toContain(`known as ${user.name}`);
});

test('offers a post-quantum key exchange first where Node has one, and no finite-field one', async () => {
  const user = await member();
  const { stderr } = await run('ssh', user.args(cluster.coordinator, '-T', '-vv'));
  const offered = /peer server KEXINIT proposal\s+debug2: KEX algorithms: (\S+)/.exec(stderr)[1];
  expect(offered.startsWith('mlkem768x25519-sha256,')).toBe('encapsulate' in crypto);
  expect(offered).toContain('curve25519-sha256');
  expect(offered).not.toContain('diffie-hellman');
});

test('greets `ssh -T`, which is no error', async () => {
  const user = await member();
  expect(await run('ssh', user.args(cluster.coordinator, '-T'))).toEqual({
    code: 1,
    stdout: '',
    stderr: `Welcome to Comitia. Your key works, and is known as ${user.name}. There is no shell here, only Git.\n`,
  });
});

test('takes a path as people write it', async () => {
  const { name } = await cluster.seed();
  const { env } = await member();
  const [host, port] = cluster.coordinator.sshAddress.split(':');
  env.GIT_SSH_COMMAND += ` -p ${port}`;
  const urls = [`~/${name}.git`, `/${name}.git//`, `${name}/.git`].map((path) => `ssh://${host}/${path}`);
  for (const url of [...urls, `git@${host}:~/${name}`, `git@${host}:./${name}.git/`])
    expect((await run('git', ['ls-remote', url], { env })).stdout, url).toContain('refs/heads/main');
});

test('tells why a push is refused, also while its pack is still being sent', async () => {
  const { name, client } = await cluster.seed();
  const { env } = await member({ refs: ['refs/heads/ci/*'] });
  await client.commit(randomBytes(8 * 2 ** 20), 'a');
  expect((await client.try('push', urlOf(name), 'main', { env })).stderr).toMatch(/rejected.*outside the refs/);
  await client.commit(randomBytes(8 * 2 ** 20), 'b');
  expect((await client.try('push', urlOf(name), 'main:ci/a', { env })).stderr).toContain('--max-pack-size');
  expect(Object.keys(await cluster.refs(name))).toEqual(['refs/heads/main']);
});

test('gives no shell, no other command and no forwarding', async () => {
  const user = await member();
  const own = cluster.coordinator.address;
  for (const [options, command, message] of [
    [['-T'], [], 'no shell'],
    [[], ['id'], 'the only commands here'],
    [[], ["git-upload-pack 'a'; id"], 'the only commands here'],
    [[], ["git-upload-pack '../a'"], 'is not a repository name'],
    [[], ["git-lfs-authenticate 'a' upload"], 'LFS is not served'],
    [['-s'], ['sftp'], 'subsystem request failed'],
    [['-W', own], [], 'forwarding failed'],
    [['-N', '-o', 'ExitOnForwardFailure=yes', '-R', `127.0.0.1:0:${own}`], [], 'forwarding failed'],
  ]) {
    const { code, stdout, stderr } = await run('ssh', [...user.args(cluster.coordinator, ...options), ...command]);
    expect({ failed: code !== 0, stdout, stderr }).toEqual({
      failed: true,
      stdout: '',
      stderr: expect.stringContaining(message),
    });
  }
});

test('a public key without its private key does not log in', async () => {
  const [known, other] = [await member(), await SshUser.create(cluster)];
  const logIn = (signer) =>
    new Promise((resolve) => {
      const agent = Object.assign(new ssh2.BaseAgent(), {
        getIdentities: (done) => done(null, [ssh2.utils.parseKey(known.publicKey)]),
        sign: (_key, data, _options, done) => done(null, ssh2.utils.parseKey(readFileSync(signer.file)).sign(data)),
      });
      const client = new ssh2.Client().on('error', ({ level }) => resolve(level));
      client.on('ready', () => resolve(client.end() && 'ready'));
      client.connect({ host: '127.0.0.1', port: cluster.coordinator.sshAddress.split(':')[1], username: 'git', agent });
    });
  expect([await logIn(known), await logIn(other)]).toEqual(['ready', 'client-authentication']);
});

test('a removed key loses a connection and a fetch session that are open', async () => {
  const { name } = await cluster.seed();
  const user = await member();
  const shared = ['-S', join(cluster.dir, 'mux')];
  const session = start(user, `git-upload-pack '${name}'`, ['-M', ...shared, '-o', 'SetEnv=GIT_PROTOCOL=version=2']);
  const listRefs = () => session.child.stdin.write('0014command=ls-refs\n0000');
  listRefs();
  await session.said('refs/heads/main');
  await cluster.ok('DELETE', `/keys/${user.id}`);
  const second = await run('ssh', [...user.args(cluster.coordinator, ...shared), `git-upload-pack '${name}'`]);
  expect(second).toEqual({ code: 128, stdout: '', stderr: 'fatal: the key is not valid\n' });
  listRefs();
  expect(await session.status).toBe(128);
  expect(session.output.match(/refs\/heads\/main|not valid/g)).toEqual(['refs/heads/main', 'not valid']);
});

test('`key add` takes a line of authorized_keys as Windows saves it, and names what is wrong with others', async () => {
  const user = await SshUser.create(cluster);
  const add = (text) => {
    writeFileSync(join(cluster.dir, 'given'), text);
    return cluster.cli('key', 'add', 'given', '--repo', 'a/*');
  };
  for (const [text, message] of [
    [readFileSync(user.file), 'private key, and it was not sent'],
    [user.publicKey.repeat(2), 'one key at a time'],
    [user.publicKey.slice(0, 50), 'damaged or cut short'],
    [(await SshUser.create(cluster, '-t', 'rsa', '-b', '1024')).publicKey, 'needs 2048'],
  ])
    expect((await add(text)).stderr).toContain(message);
  const added = await add(`\ufeff# laptop\r\n\r\nfrom="10.0.0.1, b",no-pty ${user.publicKey.trim()} \r\n`);
  expect(added).toMatchObject({ code: 0, stderr: expect.stringContaining('no effect here: from, no-pty') });
  expect((await add(user.publicKey)).stderr).toContain('added already');
  const [, id] = /^(\w+) +user-\d+ +read +a\/\* /m.exec((await cluster.cli('key', 'list')).stdout);
  expect((await cluster.cli('key', 'remove', id)).code).toBe(0);
  expect((await run('ssh', user.args(cluster.coordinator))).stderr).toContain('Permission denied (publickey)');
});

test('lets go of silent clients and of those that speak something else', async ({ onTestFinished }) => {
  const hasty = await Cluster.start({ nodes: 1, args: [...LISTEN, '--idle-timeout', '3s'] });
  onTestFinished(() => hasty.stop());
  const user = await member({}, [], hasty);
  const closed = ['', 'GET / HTTP/1.1\r\n\r\n', `SSH-2.0-x\r\n${'\xff'.repeat(99)}`].map((text) => {
    const socket = connect(hasty.coordinator.sshAddress.split(':')[1], '127.0.0.1').on('error', () => {});
    socket.resume().write(text);
    return new Promise((resolve) => socket.on('close', resolve));
  });
  const stalled = start(user, "git-receive-pack 'a'", [], hasty);
  expect(await stalled.status).toBe(128);
  expect(stalled.output).toContain('--idle-timeout');
  await Promise.all(closed);
  expect(hasty.coordinator.logs.filter(({ level }) => level >= 50)).toEqual([]);
});

test('SIGTERM lets a command finish, and the host key outlives the process', async () => {
  const { name } = await cluster.seed();
  const user = await member();
  const session = start(user, `git-upload-pack '${name}'`);
  await session.said('refs/heads/main');
  const exited = cluster.coordinator.kill('SIGTERM');
  await until('it drains', () => cluster.coordinator.logs.some(({ msg }) => msg === 'draining'));
  session.child.stdin.end('0000');
  expect([await session.status, await exited]).toEqual([0, [0, null]]);
  await cluster.coordinator.start();
  expect((await run('git', ['ls-remote', urlOf(name)], { env: user.env })).stdout).toContain('refs/heads/main');
});

test('is served by `up`, on the same port after a restart', async ({ onTestFinished }) => {
  const box = new Sandbox();
  onTestFinished(() => box.close());
  const up = await box.up(['--nodes', '1']);
  const { sshAddress } = JSON.parse(box.read('.comitia/cluster.json'));
  expect(up.stdout).toContain(`ssh://${sshAddress}`);
  const user = await SshUser.create({ dir: box.dir, ok: () => box.json(['key', 'host']) });
  await box.json(['key', 'add', '-', '--role', 'write', '--repo', '**', '--create'], { input: user.publicKey });
  const commit = await box.commit('first');
  await box.git(['push', `ssh://${sshAddress}/demo.git`, 'main'], user);
  process.kill(Number(box.read('.comitia/coordinator.pid')), 'SIGKILL');
  await up.printed(/coordinator is back/);
  expect(await box.git(['ls-remote', `ssh://${sshAddress}/demo`], user)).toContain(commit);
});

import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Sqlite } from '../../dist/database/sqlite.js';
import { Cluster, SECRET } from '../helpers/cluster.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

let cluster;
beforeAll(async () => {
  cluster = await Cluster.start({ nodes: 1 });
});
afterAll(() => cluster?.stop());

/** A module of a copy of this release that speaks the next protocol version. */
function fromNextRelease(module) {
  const home = join(cluster.dir, module.replace(/\W/g, '-'));
  for (const part of ['dist', 'package.json']) cpSync(join(ROOT, part), join(home, part), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'));
  const wire = join(home, 'dist/rpc/wire.js');
  writeFileSync(wire, readFileSync(wire, 'utf8').replace(/PROTOCOL_VERSION = \d+/, '$& + 1'));
  return import(join(home, 'dist', module));
}

const addressOf = (server) => ({ host: '127.0.0.1', port: Number(server.address.split(':')[1]) });
const membership = async () => ({ clusterId: (await cluster.ok('GET', '/cluster')).id, secrets: [SECRET], tls: {} });
const TOO_NEW = 'it speaks protocol version 1, and version 2 is too new: upgrade it';

test('a node refuses a caller whose protocol is too new', async ({ onTestFinished }) => {
  const { RpcClient } = await fromNextRelease('rpc/client.js');
  const [node] = cluster.nodes;
  const client = new RpcClient({ name: node.name, address: addressOf(node) }, await membership());
  onTestFinished(() => client.close('done'));
  await expect(client.call('ping', {})).rejects.toThrow(TOO_NEW);
});

test('so does a coordinator', async () => {
  const { dialTunnel } = await fromNextRelease('rpc/tunnel.js');
  const dialling = dialTunnel(cluster.coordinator.address, await membership(), AbortSignal.timeout(20_000));
  await expect(dialling).rejects.toThrow(TOO_NEW);
});

test.each([
  ['store', () => [cluster.coordinator, cluster.store]],
  ['journal', () => [cluster.nodes[0], join(cluster.nodes[0].dir, 'journal.db')]],
])('a %s whose format is too new is refused, and left as it is', async (what, find) => {
  const [server, path] = find();
  const change = async (statement) => {
    const { db } = new Sqlite({ path, exclusive: false });
    await statement(db).execute();
    await db.destroy();
  };
  const { name, commits } = await cluster.seed();
  await server.kill('SIGTERM');
  await change((db) => db.insertInto('migrations').values({ version: 999 }));
  await expect(server.start()).rejects.toThrow(`cannot open the ${what} ${path}: its format is version 999, and this`);
  await change((db) => db.deleteFrom('migrations').where('version', '=', 999));
  await server.start();
  expect(await cluster.refs(name)).toEqual({ 'refs/heads/main': commits[1] });
});

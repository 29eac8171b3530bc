/** What the loads with many refs share. They push by hand, since Git's client takes minutes to match so many names. */

import { TOKEN } from '../.build/helpers/cluster.js';
import { pushBody, send, ZERO } from './client.js';

/** Names in no particular order. */
export function refNames(count, folder = 'refs/heads/many') {
  return Array.from({ length: count }, (_, index) => `${folder}/${((index * 2654435761) % 2 ** 32).toString(36)}`);
}

export function creations(names, oid) {
  return names.map((ref) => [ZERO, oid, ref]);
}

export function advertisement({ url }, name) {
  return send('GET', `${url}/${name}.git/info/refs?service=git-receive-pack`, undefined, undefined, TOKEN);
}

export async function pushRefs({ url }, name, commands, { atomic = false, objects = [] } = {}) {
  const body = pushBody(commands, objects, `report-status side-band-64k${atomic ? ' atomic' : ''}`);
  const type = 'application/x-git-receive-pack-request';
  const report = await send('POST', `${url}/${name}.git/git-receive-pack`, type, body, TOKEN);
  if (!report.includes('unpack ok') || report.includes('ng refs/')) throw new Error(`refused: ${report.slice(0, 300)}`);
}

export function expectCount(what, found, expected) {
  if (found !== expected) throw new Error(`${what} has ${found} of ${expected} refs`);
}

export async function expectOnReplicas(cluster, name, count) {
  const [replica] = await cluster.settled(name, 300_000);
  expectCount('a replica', (await replica.git('show-ref')).trim().split('\n').length, count);
}

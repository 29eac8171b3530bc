/** What the loads with many refs share. They push by hand, since Git's client takes minutes to match so many names. */

import { ZERO } from '../.build/helpers/git.js';
import { packOf } from '../test/git/helpers/pack.js';
import { rawPush } from '../test/git/helpers/wire.js';

/** Names in no particular order. */
export function refNames(count, folder = 'refs/heads/many') {
  return Array.from({ length: count }, (_, index) => `${folder}/${((index * 2654435761) % 2 ** 32).toString(36)}`);
}

export function creations(names, oid) {
  return names.map((ref) => [ZERO, oid, ref]);
}

export async function pushRefs(cluster, name, commands, { atomic = false, pack = packOf([]) } = {}) {
  const report = await rawPush(cluster, name, commands, pack, `report-status side-band-64k${atomic ? ' atomic' : ''}`);
  const applied = report.filter((line) => line.startsWith('ok ')).length;
  if (applied !== commands.length) throw new Error(`${applied} refs were applied: ${report.slice(0, 2).join('; ')}`);
}

export function expectCount(what, found, expected) {
  if (found !== expected) throw new Error(`${what} has ${found} of ${expected} refs`);
}

export async function expectOnReplicas(cluster, name, count) {
  const [replica] = await cluster.settled(name, 300_000);
  expectCount('a replica', (await replica.git('show-ref')).trim().split('\n').length, count);
}

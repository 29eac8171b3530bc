import type { World } from '../world.js';

/** Says how the cluster differs from one that has nothing left to repair, if it does. */
export function flawOf({ nodes, store }: World): string | undefined {
  const records = store.tables.scan('', Infinity);
  const active = nodes.map(({ name }) => name).filter((name) => store.stateOf(name) === 'active');
  for (const { id, replicas, copies } of records) {
    const isSettled = replicas.length === copies && replicas.every((name) => active.includes(name));
    if (!isSettled && active.length >= copies) return `${id} stays on [${replicas}], with [${active}] active`;
  }
  for (const { name, disk, isGone } of nodes) {
    if (isGone && active.includes(name)) return `${name} is not removed`;
    if (isGone || !store.stateOf(name)) continue;
    const assigned = records.filter(({ replicas }) => replicas.includes(name));
    for (const [repo, { rows }] of disk.journal.written) {
      if (rows.some((row) => !row.committed)) return `${name} keeps a round of ${repo} in doubt`;
      if (rows.some((row) => row.body) && disk.folders.has(repo)) return `${name} has not written the files of ${repo}`;
      if (rows.length > 0 && !assigned.some(({ id }) => id === repo)) return `${name} keeps a stray copy of ${repo}`;
    }
    const stale = assigned.find(({ id, round }) => disk.survivors(id).committed?.round !== round);
    if (stale) return `${name} lacks generation ${stale.generation} of ${stale.id}`;
  }
  return undefined;
}

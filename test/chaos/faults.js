/**
 * The kinds of fault. `strike` gets `{rig, nodes, writer, reset}`: the nodes in random order, and the writer of a
 * random repository. It returns the way to heal the fault. `hitsWriter` says that the writer's own clients cannot be
 * served meanwhile. `goalMs` gives the goal for a fault's pause, from the pause without a fault. Such a fault lasts
 * longer than its goal, so healing cannot meet the goal.
 */

import { descendants, signalIfAlive } from '../helpers/processes.js';

const GIT_KILL_EVERY_MS = 150;

async function kill(...servers) {
  await Promise.all(servers.map((server) => server.kill()));
  return () => Promise.all(servers.map((server) => server.start()));
}

function freeze(server) {
  server.signal('SIGSTOP');
  return () => server.signal('SIGCONT');
}

/** Keeps killing the processes that a node has started, as the kernel does when memory runs out. */
function killGit(node) {
  const timer = setInterval(() => {
    for (const { pid } of descendants(node.pid)) signalIfAlive(pid, 'SIGKILL');
  }, GIT_KILL_EVERY_MS);
  return () => clearInterval(timer);
}

/** Cuts every link between `one` and any of `others`. */
function cut({ rig, reset }, one, others = [...rig.servers, rig.store.postgres]) {
  const links = rig.links.filter(
    ({ from, to }) => (from === one && others.includes(to)) || (to === one && others.includes(from)),
  );
  for (const link of links) link.cut();
  return () => {
    for (const link of links) link.heal(reset);
  };
}

const NODE = { goalMs: (calmMs) => calmMs + 200, lastsMs: [1500, 4000] };
const WRITER = { goalMs: () => 800, lastsMs: [3500, 4500], hitsWriter: true };
const OTHER = { lastsMs: [2000, 4000] };
const OUTAGE = { lastsMs: [200, 1000] };

export const FAULTS = [
  { name: 'node killed', ...NODE, strike: ({ nodes }) => kill(nodes[0]) },
  { name: 'node frozen', ...NODE, strike: ({ nodes }) => freeze(nodes[0]) },
  { name: 'node cut off', ...NODE, strike: (scene) => cut(scene, scene.nodes[0]) },
  { name: 'Git killed', ...NODE, goalMs: () => 1000, strike: ({ nodes }) => killGit(nodes[0]) },
  { name: 'writer killed', ...WRITER, strike: ({ writer }) => kill(writer) },
  { name: 'writer frozen', ...WRITER, strike: ({ writer }) => freeze(writer) },
  { name: 'writer cut off', ...WRITER, strike: (scene) => cut(scene, scene.writer) },
  { name: 'coordinators cut apart', ...OTHER, strike: (scene) => cut(scene, scene.writer, scene.rig.coordinators) },
  {
    name: 'writer cut from two nodes',
    ...OTHER,
    hitsWriter: true,
    strike: (scene) => cut(scene, scene.writer, scene.nodes.slice(1)),
  },
  {
    name: 'writer cut from the store',
    ...OTHER,
    hitsWriter: true,
    strike: (scene) => cut(scene, scene.writer, [scene.rig.store.postgres]),
  },
  { name: 'writer and node killed', ...OTHER, hitsWriter: true, strike: ({ writer, nodes }) => kill(writer, nodes[0]) },
  { name: 'two nodes killed', ...OUTAGE, strike: ({ nodes }) => kill(...nodes.slice(1)) },
  { name: 'store killed', ...OUTAGE, strike: ({ rig }) => kill(rig.store.postgres) },
  { name: 'all of Comitia killed', ...OUTAGE, strike: ({ rig }) => kill(...rig.servers) },
];

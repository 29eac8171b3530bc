import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { POINTS } from '../../helpers/fault-points.js';
import { Repo } from '../../helpers/git.js';
import { until } from '../../helpers/wait.js';

export const MAIN = 'refs/heads/main';

/** `args` is a list, or words with spaces between them. Returns the HTTP status beside the answer's fields. */
export async function git(cluster, name, args, stdin, headers) {
  const request = { args: typeof args === 'string' ? args.split(' ') : args, stdin };
  const { status, body } = await cluster.api('POST', `/repos/${name}/git`, request, headers);
  return { status, ...body };
}

export async function mirror(cluster, name, source, headers) {
  const request = typeof source === 'string' ? { url: source } : source;
  const { status, body } = await cluster.api('POST', `/repos/${name}/mirror`, request, headers);
  return { status, ...body };
}

/** Input for `update-ref --stdin` that makes one ref transaction of each step. */
export function inSteps(...steps) {
  return steps.map((step) => `start\n${step}\ncommit\n`).join('');
}

/** A row for each subtransaction: what it was about, and how each node's vote ended, or `-` if there was none. */
export function tableOf({ voters, subtransactions }) {
  return subtransactions.map(({ summary, votes }) => [
    summary,
    ...voters.map((voter) => votes.find(({ node }) => node === voter)?.result ?? '-'),
  ]);
}

/** The table, once no node can add to it. */
export async function finalTable(cluster, { transaction, error }) {
  const trace = await until('the transaction is finished', async () => {
    const view = await cluster.ok('GET', `/transactions/${transaction ?? error.transaction}`);
    return view.finished && view;
  });
  return tableOf(trace);
}

/** Keeps the vote number `index` of each of these nodes from being counted, and so its Git waiting in the hook. */
export async function holdVotes(cluster, nodes, index = 0) {
  const hold = ({ name }) =>
    cluster.coordinator.trap('before', POINTS.Transaction.vote, 'hold', { matching: name, skip: index });
  const traps = await Promise.all(nodes.map(hold));
  return {
    sprung: Promise.all(traps.map((trap) => trap.sprung)),
    release: () => {
      for (const trap of traps) trap.release();
    },
  };
}

/** The scratch repository of the one command that a node is running. */
export function scratchOf({ dir }) {
  const folders = readdirSync(join(dir, 'quarantine'));
  if (folders.length !== 1) throw new Error(`there are ${folders.length} scratch repositories`);
  return new Repo(join(dir, 'quarantine', folders[0]));
}

/** Makes `main` mean something else to one node's running command, as a fault of its disk might. */
export function mislead(node, oid) {
  writeFileSync(join(scratchOf(node).dir, MAIN), `${oid}\n`);
}

/** What HEAD names on the disk of each replica. */
export async function headsOnDisks(cluster, name) {
  return Promise.all((await cluster.settled(name)).map((replica) => replica.git('symbolic-ref', 'HEAD')));
}

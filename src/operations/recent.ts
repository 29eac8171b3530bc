/**
 * The cluster's recent writes, transactions and changes. Each coordinator remembers its own, and a coordinator that does
 * not answer in time is left out.
 */

import type { ActivityView, ChangeList, TransactionList, TransactionView } from '../api/types.js';
import { atMost } from '../common/async.js';
import type { PeerChannel } from '../coordinator/cluster/peer-contract.js';
import type { Peers } from '../coordinator/cluster/peers.js';
import { type Activity, viewActivity } from '../coordinator/telemetry/activity.js';
import { type Changes, mergeChanges } from '../coordinator/telemetry/changes.js';
import { noSuchTransaction, type Traces } from '../coordinator/telemetry/trace.js';

const PEERS_MS = 1000;
const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 500;

export interface RecentDeps {
  traces: Traces;
  activity: Activity;
  changes: Changes;
  peers: Peers;
}

export async function readActivity(deps: RecentDeps): Promise<ActivityView> {
  const others = await fromPeers(deps, (channel) => channel.call('activity', {}));
  return viewActivity([...deps.activity.seconds, ...others]);
}

export async function listChanges(deps: RecentDeps): Promise<ChangeList> {
  const others = await fromPeers(deps, async (channel) => [await channel.call('changes', {})]);
  return mergeChanges(deps.changes.list(), others);
}

export async function listTransactions(
  deps: RecentDeps,
  query: { repoId?: string; limit?: number },
): Promise<TransactionList> {
  const wanted = { repoId: query.repoId, limit: Math.min(query.limit ?? DEFAULT_LIMIT, MAX_LIMIT) };
  const others = await fromPeers(deps, (channel) => channel.call('traces', wanted));
  const all = [...deps.traces.list(wanted), ...others];
  return { transactions: all.sort((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt)).slice(0, wanted.limit) };
}

/** Asks the other coordinators too, since a forwarded write ran on its repository's writer. */
export async function findTransaction({ traces, peers }: RecentDeps, id: string): Promise<TransactionView> {
  if (traces.has(id)) return traces.view(id);
  const asked = peers.live.flatMap((address) => peers.channelTo(address)?.call('trace', { id }) ?? []);
  return Promise.any(asked).catch(() => Promise.reject(noSuchTransaction()));
}

async function fromPeers<T>({ peers }: RecentDeps, ask: (channel: PeerChannel) => Promise<T[]>): Promise<T[]> {
  const answers: T[][] = [];
  const channels = peers.live.flatMap((address) => peers.channelTo(address) ?? []);
  await atMost(PEERS_MS, Promise.allSettled(channels.map(async (channel) => answers.push(await ask(channel)))));
  return answers.flat();
}

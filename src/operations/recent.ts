/**
 * The cluster's recent writes and transactions. Each coordinator remembers its own, and a coordinator that does not
 * answer in time is left out.
 */

import type { ActivityView, TransactionList, TransactionView } from '../api/types.js';
import { atMost, ignore } from '../common/async.js';
import type { PeerChannel } from '../coordinator/cluster/peer-contract.js';
import type { Peers } from '../coordinator/cluster/peers.js';
import { type Activity, viewActivity } from '../coordinator/telemetry/activity.js';
import { noSuchTransaction, type Traces } from '../coordinator/telemetry/trace.js';
import type { Store } from '../store/store.js';

const PEERS_MS = 1000;
const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 500;

export interface RecentDeps {
  store: Store;
  traces: Traces;
  activity: Activity;
  peers: Peers;
}

export async function readActivity(deps: RecentDeps): Promise<ActivityView> {
  const others = await fromPeers(deps, (channel) => channel.call('activity', {}));
  return viewActivity([...deps.activity.seconds, ...others]);
}

export async function listTransactions(
  deps: RecentDeps,
  { repoId, generation, limit = DEFAULT_LIMIT }: { repoId?: string; generation?: number; limit?: number },
): Promise<TransactionList> {
  if (repoId !== undefined && generation !== undefined) return listDecider(deps, repoId, generation);
  const wanted = { repoId, limit: Math.min(limit, MAX_LIMIT) };
  const others = await fromPeers(deps, (channel) => channel.call('traces', wanted));
  const all = [...deps.traces.list(wanted), ...others];
  return { transactions: all.sort((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt)).slice(0, wanted.limit) };
}

/** The log names the round of each generation. A trace's own generation would not do after the store has gone back. */
async function listDecider(deps: RecentDeps, repoId: string, generation: number): Promise<TransactionList> {
  const decided = /^[0-9a-f]+$/.test(repoId) ? await deps.store.roundAt(repoId, generation) : undefined;
  const view = decided && (await findTransaction(deps, decided.round).catch(ignore));
  return { transactions: view ? [{ ...view, subtransactions: view.subtransactions.slice(0, 1) }] : [] };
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

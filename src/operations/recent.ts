/** What the cluster has done lately. Each coordinator remembers its own part, and a silent one is left out. */

import type { ActivityView, TransactionList } from '../api/types.js';
import { atMost } from '../common/async.js';
import type { PeerChannel } from '../coordinator/cluster/peers.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { viewActivity } from '../coordinator/telemetry/activity.js';

const PEERS_MS = 1000;
const DEFAULT_LIMIT = 50;
const MAX_LIMIT = 500;

export async function readActivity(coordinator: Coordinator): Promise<ActivityView> {
  const others = await fromPeers(coordinator, (channel) => channel.call('activity', {}));
  return viewActivity([...coordinator.activity.seconds, ...others]);
}

export async function listTransactions(
  coordinator: Coordinator,
  query: { repoId?: string; limit?: number },
): Promise<TransactionList> {
  const wanted = { repoId: query.repoId, limit: Math.min(query.limit ?? DEFAULT_LIMIT, MAX_LIMIT) };
  const others = await fromPeers(coordinator, (channel) => channel.call('traces', wanted));
  const all = [...coordinator.traces.list(wanted), ...others];
  return { transactions: all.sort((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt)).slice(0, wanted.limit) };
}

async function fromPeers<T>({ peers }: Coordinator, ask: (channel: PeerChannel) => Promise<T[]>): Promise<T[]> {
  const answers: T[][] = [];
  const channels = peers.live.flatMap((address) => peers.channelTo(address) ?? []);
  await atMost(PEERS_MS, Promise.allSettled(channels.map(async (channel) => answers.push(await ask(channel)))));
  return answers.flat();
}

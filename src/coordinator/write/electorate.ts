import { ComitiaError } from '../../common/errors.js';
import { Transaction } from '../../voting/index.js';
import { describeProblems, majorityOf, type NodeProblems } from '../cluster/cluster.js';
import type { Lane } from './lane.js';

/** The replicas that vote in a round, and how many of them each phase needs. */
export interface Electorate {
  lanes: Lane[];
  threshold: number;
}

/** The subtransaction that made a round fail, by its index in the round. */
export interface Culprit {
  index: number;
  error: ComitiaError;
}

export function votersOf({ lanes }: Electorate): string[] {
  return lanes.map(({ node }) => node.name);
}

/** Opens a transaction in which every replica has one vote. */
export function openTransaction(electorate: Electorate): Transaction {
  const voters = votersOf(electorate).map((name) => ({ name, weight: 1 }));
  return new Transaction({ voters, threshold: electorate.threshold });
}

export function isMajority(nodes: string[], replicas: string[]): boolean {
  return replicas.filter((name) => nodes.includes(name)).length >= majorityOf(replicas.length);
}

/** The subtransaction, among the first `count`, that failed because the replicas voted differently on it. */
export function splitVote(transaction: Transaction, count: number, problems: NodeProblems): Culprit | undefined {
  const index = transaction.length - 1;
  const [last] = index < count ? transaction.subtransactions(index) : [];
  if (last?.state !== 'failed' || new Set(last.votes.map((vote) => vote.value)).size < 2) return undefined;
  const voters = last.votes.map((vote) => vote.voter).sort();
  const absent = problems.size > 0 ? `, and these cannot take part: ${describeProblems(problems)}` : '';
  return { index, error: new ComitiaError('no_quorum', `no quorum: ${voters.join(', ')} do not agree${absent}`) };
}

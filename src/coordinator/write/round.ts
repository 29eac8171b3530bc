import type { PhaseName } from '../../api/types.js';
import { abortable, deferred } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import { refToText } from '../../git/ref-name.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import type { Ballot, Base, Proposal } from '../../rpc/contract.js';
import { type Transaction, VotingError } from '../../voting/index.js';
import { describeProblems, type Problems } from '../cluster/cluster.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { Trace } from '../telemetry/trace.js';
import type { Lane } from './lane.js';
import type { Attachment } from './write.js';

/** With `unknown`, nodes keep what they have precommitted until someone has read the store. */
export type Fate = 'commit' | 'abort' | 'unknown';

export interface RoundPlan {
  repo: string;
  base: Base;
  lanes: Lane[];
  subtransactions: Subtransaction[];
  inline: Proposal['inline'];
  attachments: Attachment[];
  requestIds: string[];
  trace: Trace;
}

/** Where a replica is in the round, and since when. */
interface Position {
  phase: PhaseName;
  since: number;
}

/**
 * One pass of the three phases. Each replica walks through them in its own lane, and casts its votes in one
 * transaction: a digest for each subtransaction, then "precommitted", then "committed". So a phase is over as soon as
 * any replica has committed its last vote.
 */
export class Round {
  readonly id: string;
  readonly problems: Problems = new Map();
  readonly committedOn: string[] = [];
  readonly #transaction: Transaction;
  readonly #agreed = deferred<Ballot>();
  readonly #precommitted = deferred<true>();
  readonly #committed = deferred<true>();
  /** No further phase can reach a quorum. */
  readonly #stalled = deferred<undefined>();
  readonly #fate = deferred<Fate>();
  readonly #givenUp = new AbortController();
  /** The first subtransaction that Git objected to at this round's precommit. */
  #objection?: { index: number; error: ComitiaError };

  constructor(readonly plan: RoundPlan) {
    this.id = plan.trace.id;
    this.#transaction = plan.trace.openTransaction(plan.subtransactions.length);
  }

  /** Phase 1. Returns the ballot that a quorum agrees on, if there is one. */
  vote(): Promise<Ballot | undefined> {
    const { base, lanes, attachments, trace } = this.plan;
    const walks = lanes.map(async (lane) => {
      const at: Position = { phase: 'vote', since: performance.now() };
      for (const attachment of attachments) attachment.retain();
      try {
        await lane.run(async (signal) => {
          if (lane.node.writeProblem) throw lane.node.writeProblem;
          if (lane.reached <= base.generation) return this.#walk(lane.node, at, signal);
          this.#withdraw(lane.node, at, 'a copy has taken it past this round');
        });
      } catch (error) {
        this.#withdraw(lane.node, at, error);
      } finally {
        for (const attachment of attachments) attachment.release();
      }
    });
    void Promise.all(walks).then(() => {
      this.#stalled.resolve(undefined);
      trace.finish();
    });
    return this.#await('vote', this.#agreed.promise);
  }

  /** Phase 2. Whether a quorum has precommitted. A replica begins it as soon as it knows that a quorum agrees. */
  async precommit(): Promise<boolean> {
    return (await this.#await('precommit', this.#precommitted.promise)) ?? false;
  }

  /** Phase 3, once the store has decided. Whether a quorum has committed. */
  async commit(): Promise<boolean> {
    this.#fate.resolve('commit');
    return (await this.#await('commit', this.#committed.promise)) ?? false;
  }

  /** Ends a round that is not committed. Replicas that have not begun it pass it over. */
  giveUp(fate: 'abort' | 'unknown'): void {
    this.#fate.resolve(fate);
    this.#givenUp.abort();
    if (this.plan.trace.outcome !== 'unchanged') this.#transaction.cancel();
  }

  /** The one subtransaction that stalled the round, if it was not simply a lack of replicas. */
  culprit(): { index: number; error: ComitiaError } | undefined {
    const index = this.#transaction.length - 1;
    const [last] = index < this.plan.subtransactions.length ? this.#transaction.subtransactions(index) : [];
    if (last?.state === 'failed' && new Set(last.votes.map((vote) => vote.value)).size > 1) {
      const voters = last.votes.map((vote) => vote.voter).sort();
      const absent = this.problems.size > 0 ? `, and these cannot take part: ${describeProblems(this.problems)}` : '';
      return { index, error: new ComitiaError('no_quorum', `no quorum: ${voters.join(', ')} do not agree${absent}`) };
    }
    return this.#objection;
  }

  #withdraw({ name }: NodeLink, at: Position, why: unknown): void {
    const { lanes, trace } = this.plan;
    if (this.problems.has(name)) return;
    const result = why instanceof VotingError ? 'outvoted' : 'withdrawn';
    trace.noteNode(at.phase, name, at.since, result, messageOf(why));
    if (at.phase === 'vote') trace.observer?.voted(name, result);
    // A lane that an earlier round's objection has closed repeats it at the vote, with that round's index.
    if (at.phase === 'precommit' && hasReason(why, 'objection')) {
      const error = new ComitiaError('unavailable', `on ${name}, ${why.message}`);
      this.#objection ??= { index: why.details.subtransaction, error };
    }
    this.problems.set(name, why);
    this.#transaction.withdraw(name);
    if (lanes.length - this.problems.size < trace.threshold) this.#stalled.resolve(undefined);
  }

  async #await<T>(phase: PhaseName, reached: Promise<T>): Promise<T | undefined> {
    const result = await Promise.race([reached, this.#stalled.promise]);
    this.plan.trace.endPhase(phase);
    return result;
  }

  /** One replica's way through the round. It throws if the replica can no longer be taken for current. */
  async #walk(node: NodeLink, at: Position, signal: AbortSignal): Promise<void> {
    const { repo, base, subtransactions, inline, attachments, requestIds, trace } = this.plan;
    const round = { repo, round: this.id };
    const givenUp = this.#givenUp.signal;
    const begin = (phase: PhaseName): void => void Object.assign(at, { phase, since: performance.now() });
    const note = (result: string, detail?: string): void =>
      trace.noteNode(at.phase, node.name, at.since, result, detail);

    try {
      givenUp.throwIfAborted();
      await abortable(
        abortable(Promise.all(attachments.map((attachment) => attachment.ready(node, base))), givenUp),
        signal,
      );
    } catch (error) {
      if (givenUp.aborted) return note('skipped');
      if (!attachments.some((attachment) => attachment.lost)) throw error;
      // The write is at fault, so the replica is still current unless the others get the round through.
      this.#withdraw(node, at, error);
      if ((await abortable(this.#fate.promise, signal)) === 'abort') return;
      throw error;
    }
    const ballot = await node.call('vote', { ...round, base, subtransactions, inline, requestIds }, signal);
    if (ballot.digests.length !== subtransactions.length) throw new Error('it did not vote on every subtransaction');
    for (const [index, digest] of ballot.digests.entries())
      trace.explain(index, digest, () => summarize(ballot.verdicts[index]));
    const agreed = await this.#cast(node, ballot.digests);
    note(agreed ? 'agreed' : 'no quorum', ballot.digests.at(-1));
    trace.observer?.voted(node.name, agreed ? 'agreed' : 'no_quorum');
    if (agreed) this.#agreed.resolve(ballot);
    if (!ballot.facts) return;

    if (agreed && !givenUp.aborted) {
      begin('precommit');
      await node.call('precommit', round, signal);
      note('precommitted');
      if (await this.#cast(node, ['precommitted'])) this.#precommitted.resolve(true);
    }

    const fate = await abortable(this.#fate.promise, signal);
    if (fate === 'unknown') return;
    begin('commit');
    await node.call(fate, round, signal);
    note(fate === 'commit' ? 'committed' : 'aborted');
    if (fate === 'abort') return;
    this.committedOn.push(node.name);
    if (await this.#cast(node, ['committed'])) this.#committed.resolve(true);
  }

  /** Whether the node committed all these votes. It throws if a quorum has chosen otherwise. */
  async #cast(node: NodeLink, votes: string[]): Promise<boolean> {
    try {
      for (const vote of votes) await this.#transaction.vote(node.name, vote);
      return true;
    } catch (error) {
      if (!(error instanceof VotingError) || error.code === 'outvoted') throw error;
      this.#stalled.resolve(undefined);
      return false;
    }
  }
}

function summarize(verdict: Verdict | undefined): string {
  if (!verdict?.effect) return `refused: ${verdict?.refusal.message}`;
  const { updates, head, name, deleted, protections, replicas } = verdict.effect;
  const words = updates
    .slice(0, 3)
    .map((update) => `${refToText(update.ref)} ${update.old.slice(0, 7)}..${update.new.slice(0, 7)}`);
  if (updates.length > words.length) words.push(`${updates.length - words.length} more`);
  if (name !== undefined) words.push(`name ${name}`);
  if (head !== undefined) words.push(`HEAD ${refToText(head)}`);
  if (deleted !== undefined) words.push(`${deleted ? 'delete' : 'restore'} the repository`);
  if (protections) words.push(`${protections.length} protections`);
  if (replicas) words.push(`replicas on ${replicas.join(' ')}`);
  return words.join(', ') || 'no change';
}

import { randomUUID } from 'node:crypto';
import type { PhaseName, PhaseView, SubtransactionRow, TransactionView } from '../../api/types.js';
import { ComitiaError } from '../../common/errors.js';
import { Transaction } from '../../voting/index.js';
import type { Peers } from '../cluster/peers.js';
import type { Write } from '../write/write.js';
import type { Observer } from './observer.js';

const KEPT_TRACES = 2000;
const KEPT_ROWS = 100;
const KEPT_WRITES = 10;

/** What happened in one transaction, for people to look at. Nothing depends on it. */
export class Trace {
  readonly id = randomUUID();
  outcome: TransactionView['outcome'] = 'running';
  generation?: number;
  /** For a Git command: the round that carried its net change. */
  carrier?: Trace;
  #origin: Pick<TransactionView, 'repo' | 'writes' | 'writeCount'> = { repo: '', writes: [], writeCount: 0 };
  readonly #startedAt = new Date();
  readonly #phases = new Map<PhaseName, PhaseView>();
  readonly #summaries = new Map<string, string>();
  #table: () => Pick<TransactionView, 'subtransactions' | 'subtransactionCount'> = () => ({
    subtransactions: [],
    subtransactionCount: 0,
  });
  #finished = false;
  readonly #began = performance.now();
  #lap = this.#began;

  constructor(
    readonly repoId: string,
    readonly voters: string[],
    readonly threshold: number,
    readonly observer?: Observer,
  ) {}

  /** Opens the transaction in which every replica has one vote. `count` leaves out the votes on later phases. */
  openTransaction(count = Number.POSITIVE_INFINITY): Transaction {
    const transaction = new Transaction({
      voters: this.voters.map((name) => ({ name, weight: 1 })),
      threshold: this.threshold,
    });
    this.#table = () => ({
      subtransactions: transaction
        .subtransactions(0, Math.min(count, KEPT_ROWS))
        .map((subtransaction, index): SubtransactionRow => {
          const { state, value: decided, votes } = subtransaction;
          return {
            index,
            summary: this.#summaries.get(`${index} ${decided ?? votes[0]?.value}`) ?? '',
            state,
            votes: votes.map(({ voter, value }) => ({
              node: voter,
              value,
              result: state === 'open' ? 'waiting' : value === decided ? 'committed' : 'aborted',
            })),
          };
        }),
      subtransactionCount: Math.min(count, transaction.length),
    });
    return transaction;
  }

  /** Says on whose behalf it runs. */
  attribute(repo: string, writes: Pick<Write, 'type' | 'actor' | 'requestId'>[]): void {
    const kept = writes.slice(0, KEPT_WRITES).map(({ type, actor, requestId }) => ({ type, actor, requestId }));
    this.#origin = { repo, writes: kept, writeCount: writes.length };
  }

  /** Says in words what a vote is for. */
  explain(index: number, value: string, summary: () => string): void {
    if (index < KEPT_ROWS) this.#summaries.set(`${index} ${value}`, summary().slice(0, 200));
  }

  noteNode(phase: PhaseName, node: string, since: number, result: string, detail?: string): void {
    this.#phase(phase).nodes.push({ node, result, detail, startMs: rounded(since - this.#began), ms: elapsed(since) });
  }

  endPhase(phase: PhaseName): void {
    const view = this.#phase(phase);
    view.startMs = rounded(this.#lap - this.#began);
    view.ms = elapsed(this.#lap);
    this.#lap = performance.now();
    this.observer?.phaseEnded(phase, view.ms);
  }

  /** Lets go of the transaction, which may be large. */
  finish(): void {
    const table = this.#table();
    this.#table = () => table;
    this.#finished = true;
  }

  /** Times count from `since`. */
  view(since = this.#began): TransactionView {
    const { id, repoId, voters, threshold, outcome, generation } = this;
    const carrier = this.carrier?.view(since);
    const shift = <T extends { startMs: number }>(part: T): T => ({
      ...part,
      startMs: rounded(part.startMs + this.#began - since),
    });
    const order: PhaseName[] = ['vote', 'precommit', 'decide', 'commit'];
    const phases = order.flatMap((phase) => this.#phases.get(phase) ?? []);
    return {
      ...{ id, repoId, startedAt: this.#startedAt.toISOString(), voters, threshold, outcome, generation },
      finished: this.#finished && (carrier?.finished ?? true),
      phases: carrier?.phases ?? phases.map((phase) => shift({ ...phase, nodes: phase.nodes.map(shift) })),
      ...this.#origin,
      ...this.#table(),
    };
  }

  #phase(phase: PhaseName): PhaseView {
    const view = this.#phases.get(phase) ?? { phase, startMs: rounded(this.#lap - this.#began), ms: 0, nodes: [] };
    this.#phases.set(phase, view);
    return view;
  }
}

function elapsed(since: number): number {
  return rounded(performance.now() - since);
}

function rounded(ms: number): number {
  return Math.round(ms * 100) / 100;
}

function noSuchTransaction(): ComitiaError {
  return new ComitiaError('not_found', `no such transaction among the last ${KEPT_TRACES} of any running coordinator`);
}

export class Traces {
  readonly #recent = new Map<string, Trace>();

  begin(repoId: string, voters: string[], threshold: number, observer?: Observer): Trace {
    const trace = new Trace(repoId, voters, threshold, observer);
    this.#recent.set(trace.id, trace);
    const [oldest] = this.#recent.keys();
    if (oldest && this.#recent.size > KEPT_TRACES) this.#recent.delete(oldest);
    return trace;
  }

  /** The newest first, each with only its first subtransaction. */
  list({ repoId, limit }: { repoId?: string; limit: number }): TransactionView[] {
    const traces = [...this.#recent.values()].filter((trace) => repoId === undefined || trace.repoId === repoId);
    const views = traces
      .reverse()
      .slice(0, limit)
      .map((trace) => trace.view());
    return views.map((view) => ({ ...view, subtransactions: view.subtransactions.slice(0, 1) }));
  }

  view(id: string): TransactionView {
    const trace = this.#recent.get(id);
    if (trace) return trace.view();
    throw noSuchTransaction();
  }

  /** Asks the other coordinators too: a forwarded write ran on its repository's writer. */
  async find(id: string, peers: Peers): Promise<TransactionView> {
    if (this.#recent.has(id)) return this.view(id);
    const asked = peers.live.flatMap((address) => peers.channelTo(address)?.call('trace', { id }) ?? []);
    return Promise.any(asked).catch(() => Promise.reject(noSuchTransaction()));
  }
}

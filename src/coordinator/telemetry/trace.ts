import type { PhaseName, PhaseView, SubtransactionRow, TransactionView } from '../../api/types.js';
import { ComitiaError } from '../../common/errors.js';
import type { Transaction } from '../../voting/index.js';
import type { Observer, TransactionKind, VoteResult } from './observer.js';
import { abbreviate } from './verdict-summary.js';

const KEPT_TRACES = 2000;
export const KEPT_ROWS = 100;
const KEPT_WRITES = 10;

type VoteTable = Pick<TransactionView, 'subtransactions' | 'subtransactionCount'>;

/** The part of a transaction that a trace may look at. */
type Watched = Pick<Transaction, 'threshold' | 'length' | 'subtransactions'>;

/** What a trace watches. */
export interface TraceSubject {
  id: string;
  repo: { id: string; name: string };
  /** The requests on whose behalf the transaction runs. */
  writes: TransactionView['writes'];
  voters: string[];
  transaction: Watched;
  /** How many subtransactions to show. A round sets this to hide its "precommitted" and "committed" votes. */
  rows?: number;
}

/** A record of one transaction, for people to look at. It only watches: nothing in the protocol depends on it. */
export class Trace {
  readonly id: string;
  readonly repoId: string;
  /** For a Git command: the trace of the round that applied its net change. */
  round?: Trace;
  #outcome: TransactionView['outcome'] = 'running';
  #generation?: number;
  #refusedCount = 0;
  #refusedRows: boolean[] = [];
  readonly #voters: string[];
  readonly #threshold: number;
  readonly #origin: Pick<TransactionView, 'repo' | 'writes' | 'writeCount'>;
  readonly #observer?: Observer;
  readonly #startedAt = new Date();
  readonly #phases = new Map<PhaseName, PhaseView>();
  readonly #summaries = new Map<string, string>();
  readonly #rows: number;
  /** The transaction while it runs, and then only the table of its votes. */
  #votes: Watched | VoteTable;
  readonly #began = performance.now();
  #lap = this.#began;

  constructor(
    { id, repo, writes, voters, transaction, rows = Number.POSITIVE_INFINITY }: TraceSubject,
    observer?: Observer,
  ) {
    this.id = id;
    const kept = writes.slice(0, KEPT_WRITES).map(({ type, actor, requestId }) => ({ type, actor, requestId }));
    this.repoId = repo.id;
    this.#origin = { repo: repo.name, writes: kept, writeCount: writes.length };
    this.#voters = voters;
    this.#threshold = transaction.threshold;
    this.#votes = transaction;
    this.#rows = rows;
    this.#observer = observer;
  }

  noteOutcome(outcome: TransactionView['outcome'], generation?: number): void {
    this.#outcome = outcome;
    this.#generation = generation;
  }

  noteVote(node: string, result: VoteResult): void {
    this.#observer?.voted(node, result);
  }

  /** Records which subtransactions a quorum has agreed to refuse. */
  noteRefusals(isRefused: boolean[]): void {
    this.#refusedCount = isRefused.filter(Boolean).length;
    this.#refusedRows = isRefused.slice(0, KEPT_ROWS);
  }

  /** Counts the transaction in the metrics, once it has its outcome. */
  report(kind: TransactionKind, subtransactions = this.#table().subtransactionCount): void {
    this.#observer?.transactionEnded(kind, this.#outcome, subtransactions);
  }

  /** Records a readable summary of the vote `value` on the subtransaction at `index`. */
  explain(index: number, value: string, summary: () => string): void {
    if (index < KEPT_ROWS) this.#summaries.set(`${index} ${value}`, abbreviate(summary()));
  }

  noteNode({ phase, since }: { phase: PhaseName; since: number }, node: string, result: string, detail?: string): void {
    this.#phase(phase).nodes.push({ node, result, detail, startMs: rounded(since - this.#began), ms: elapsed(since) });
  }

  endPhase(phase: PhaseName): void {
    const view = this.#phase(phase);
    view.startMs = rounded(this.#lap - this.#began);
    view.ms = elapsed(this.#lap);
    this.#lap = performance.now();
    this.#observer?.phaseEnded(phase, view.ms);
  }

  /** Keeps only the table of votes, so that the transaction, which may be large, can be garbage collected. */
  finish(): void {
    this.#votes = this.#table();
  }

  /** Returns the trace as the API shows it, with times that count from `since`. */
  view(since = this.#began): TransactionView {
    const round = this.round?.view(since);
    const shift = <T extends { startMs: number }>(part: T): T => ({
      ...part,
      startMs: rounded(part.startMs + this.#began - since),
    });
    const order: PhaseName[] = ['vote', 'precommit', 'decide', 'commit'];
    const phases = order.flatMap((phase) => this.#phases.get(phase) ?? []);
    return {
      id: this.id,
      repoId: this.repoId,
      startedAt: this.#startedAt.toISOString(),
      voters: this.#voters,
      threshold: this.#threshold,
      outcome: this.#outcome,
      generation: this.#generation,
      finished: 'subtransactionCount' in this.#votes && (round?.finished ?? true),
      phases: round?.phases ?? phases.map((phase) => shift({ ...phase, nodes: phase.nodes.map(shift) })),
      refusedCount: this.#refusedCount,
      ...this.#origin,
      ...this.#table(),
    };
  }

  #table(): VoteTable {
    const transaction = this.#votes;
    if ('subtransactionCount' in transaction) return transaction;
    const shown = transaction.subtransactions(0, Math.min(this.#rows, KEPT_ROWS));
    const subtransactions = shown.map(
      ({ state, value: decided, votes }, index): SubtransactionRow => ({
        index,
        summary: this.#summaries.get(`${index} ${decided ?? votes[0]?.value}`) ?? '',
        state,
        refused: this.#refusedRows[index],
        votes: votes.map(({ voter, value }) => ({
          node: voter,
          value,
          result: state === 'open' ? 'waiting' : value === decided ? 'committed' : 'aborted',
        })),
      }),
    );
    return { subtransactions, subtransactionCount: Math.min(this.#rows, transaction.length) };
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

export function noSuchTransaction(): ComitiaError {
  return new ComitiaError('not_found', `no such transaction among the last ${KEPT_TRACES} of any running coordinator`);
}

/** The latest traces of this coordinator. */
export class Traces {
  /** Receives the traces' events, for the metrics. */
  observer?: Observer;
  readonly #recent = new Map<string, Trace>();

  watch(subject: TraceSubject): Trace {
    const trace = new Trace(subject, this.observer);
    this.#recent.set(trace.id, trace);
    const [oldest] = this.#recent.keys();
    if (oldest && this.#recent.size > KEPT_TRACES) this.#recent.delete(oldest);
    return trace;
  }

  /** Lists the traces, newest first. Each has only its first subtransaction. */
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

  has(id: string): boolean {
    return this.#recent.has(id);
  }
}

import { VotingError } from './voting-error.js';

export interface Voter {
  name: string;
  /** A whole number. A voter of weight zero follows the results without swaying them. */
  weight: number;
}

export interface TransactionOptions {
  voters: readonly Voter[];
  /** Above half of the total weight, and no more than all of it. */
  threshold: number;
}

/** `committed` means that the voter has committed every subtransaction so far. */
export type Outcome = 'committed' | 'pending' | 'aborted' | 'withdrawn' | 'cancelled';

export interface SubtransactionView {
  state: 'open' | 'decided' | 'failed' | 'cancelled';
  /** The value that reached the threshold, once decided. */
  value: string | undefined;
  votes: { voter: string; value: string }[];
}

interface Seat extends Voter {
  /** How many subtransactions it has committed, and so the index of the one that gets its next vote. */
  committed: number;
  /** Why it may not vote any more. */
  ended?: VotingError;
  waiting?: { value: string; resolve: (index: number) => void; reject: (error: VotingError) => void };
}

/**
 * A fixed set of voters deciding a sequence of subtransactions.
 *
 * Only a voter that has committed every subtransaction opens another, so at most the last one is open. A vote
 * therefore costs time in the number of voters, and none in the number of earlier votes.
 */
export class Transaction {
  readonly threshold: number;
  readonly #seats = new Map<string, Seat>();
  readonly #subtransactions: SubtransactionView[] = [];

  constructor({ voters, threshold }: TransactionOptions) {
    let total = 0;
    for (const { name, weight } of voters) {
      if (this.#seats.has(name)) throw new VotingError('invalid', `voter ${name} is listed twice`);
      if (!Number.isSafeInteger(weight) || weight < 0) {
        throw new VotingError('invalid', `the weight of ${name} must be a whole number, zero or more`);
      }
      this.#seats.set(name, { name, weight, committed: 0 });
      total += weight;
    }
    if (!Number.isSafeInteger(total)) throw new VotingError('invalid', 'the total weight is too large to count');
    if (!Number.isSafeInteger(threshold) || threshold * 2 <= total || threshold > total) {
      throw new VotingError('invalid', `the threshold must be a whole number above ${total / 2} and at most ${total}`);
    }
    this.threshold = threshold;
  }

  /** How many subtransactions have been opened. */
  get length(): number {
    return this.#subtransactions.length;
  }

  /**
   * Casts the voter's next vote. Resolves to the subtransaction's index once the voter commits it, and rejects with a
   * `VotingError` otherwise. A voter has one vote under way at a time.
   */
  vote(voter: string, value: string): Promise<number> {
    return new Promise((resolve, reject) => {
      const seat = this.#seat(voter);
      if (seat.ended) throw seat.ended;
      if (seat.waiting) throw new VotingError('invalid', `${voter} is still waiting for the result of its last vote`);
      let subtransaction = this.#subtransactions[seat.committed];
      if (!subtransaction) {
        subtransaction = { state: 'open', value: undefined, votes: [] };
        this.#subtransactions.push(subtransaction);
      }
      // Unlike `push`, this leaves no spare room, which would double the size of a long transaction.
      subtransaction.votes = subtransaction.votes.concat({ voter, value });
      seat.waiting = { value, resolve, reject };
      this.#answer(seat);
      this.#count();
    });
  }

  /** Takes a voter that is gone out of the open subtransaction, with any vote it cast there, and out of all later ones. */
  withdraw(voter: string): void {
    const seat = this.#seat(voter);
    const open = this.#open();
    if (open) open.votes = open.votes.filter((vote) => vote.voter !== voter);
    end(seat, new VotingError('withdrawn', `${voter} was withdrawn`));
    this.#count();
  }

  /** Ends the open subtransaction and refuses all further votes. What was decided stays decided. */
  cancel(): void {
    const open = this.#open();
    if (open) open.state = 'cancelled';
    for (const seat of this.#seats.values()) end(seat, new VotingError('cancelled', 'the transaction was cancelled'));
  }

  outcome(voter: string): Outcome {
    const { committed, ended } = this.#seat(voter);
    if (committed === this.length) return 'committed';
    if (!ended) return 'pending';
    return ended.code === 'withdrawn' || ended.code === 'cancelled' ? ended.code : 'aborted';
  }

  /** A copy of the subtransactions from `start` up to, but not including, `stop`. */
  subtransactions(start = 0, stop = this.length): SubtransactionView[] {
    return this.#subtransactions
      .slice(start, stop)
      .map(({ state, value, votes }) => ({ state, value, votes: votes.map((vote) => ({ ...vote })) }));
  }

  #seat(voter: string): Seat {
    const seat = this.#seats.get(voter);
    if (!seat) throw new VotingError('invalid', `${voter} is not a voter of this transaction`);
    return seat;
  }

  #open(): SubtransactionView | undefined {
    const last = this.#subtransactions.at(-1);
    return last?.state === 'open' ? last : undefined;
  }

  #count(): void {
    const open = this.#open();
    if (!open) return;
    const tally = new Map<string, number>();
    let leading = { value: '', weight: 0 };
    let uncast = 0;
    for (const { waiting, weight, ended } of this.#seats.values()) {
      if (waiting) {
        const sum = (tally.get(waiting.value) ?? 0) + weight;
        tally.set(waiting.value, sum);
        if (sum > leading.weight) leading = { value: waiting.value, weight: sum };
      } else if (!ended) {
        uncast += weight;
      }
    }
    if (leading.weight >= this.threshold) {
      open.state = 'decided';
      open.value = leading.value;
    } else if (leading.weight + uncast < this.threshold) {
      open.state = 'failed';
    }
    for (const seat of this.#seats.values()) this.#answer(seat);
  }

  /** Gives a waiting voter its result, if its subtransaction has one. */
  #answer(seat: Seat): void {
    const { waiting, committed: index } = seat;
    const subtransaction = this.#subtransactions[index];
    if (!waiting || !subtransaction || subtransaction.state === 'open') return;
    if (subtransaction.state !== 'decided') {
      end(seat, new VotingError('no_quorum', `no value can reach the threshold in subtransaction ${index}`, index));
    } else if (subtransaction.value !== waiting.value) {
      end(seat, new VotingError('outvoted', `${seat.name} was outvoted in subtransaction ${index}`, index));
    } else {
      seat.waiting = undefined;
      seat.committed++;
      waiting.resolve(index);
    }
  }
}

function end(seat: Seat, reason: VotingError): void {
  seat.ended ??= reason;
  seat.waiting?.reject(seat.ended);
  seat.waiting = undefined;
}

/**
 * Voting as its rules state it, with no thought for speed: it keeps only the ballots, and searches all of them to
 * answer any question. `reached` collects the rules that applied, so that tests can prove what they covered.
 */
export class Model {
  subtransactions = [];
  reached = [];
  #withdrawn = new Set();
  /** The voters that were still taking part when the transaction was cancelled. */
  #cancelled = new Set();

  static allows({ voters, threshold }) {
    const total = voters.reduce((sum, { weight }) => sum + weight, 0);
    return voters.every(({ weight }) => weight >= 0) && threshold > total / 2 && threshold <= total;
  }

  constructor({ voters, threshold }) {
    this.voters = voters;
    this.threshold = threshold;
  }

  /** Returns a function that tells what has become of this vote so far. */
  vote(voter, value) {
    const refusal = this.#refusal(voter) ?? (this.#isWaiting(voter) ? { error: 'invalid' } : undefined);
    if (refusal) {
      this.reached.push(this.#abort(voter) ? 'case 1' : `vote refused: ${refusal.error}`);
      return () => refusal;
    }
    let index = this.subtransactions.findIndex(({ ballots }) => !ballots.has(voter));
    if (index >= 0) {
      this.reached.push('case 2', `case 2: ${this.subtransactions[index].state}`);
      if (index < this.subtransactions.length - 1) this.reached.push('case 2: several lack the vote');
    } else {
      index = this.subtransactions.push({ state: 'open', value: undefined, ballots: new Map() }) - 1;
      this.reached.push('case 3');
    }
    if (this.voters.find(({ name }) => name === voter).weight === 0) this.reached.push('vote of weight zero');
    this.subtransactions[index].ballots.set(voter, value);
    this.#settle('a vote');
    return () => this.#result(index, voter);
  }

  withdraw(voter) {
    if (this.#refusal(voter)) return;
    this.#withdrawn.add(voter);
    for (const { state, ballots } of this.subtransactions) {
      if (state === 'open' && ballots.delete(voter)) this.reached.push('withdrawal takes a vote back');
    }
    this.#settle('a withdrawal');
  }

  cancel() {
    for (const { name } of this.voters) if (!this.#refusal(name)) this.#cancelled.add(name);
    for (const subtransaction of this.subtransactions) {
      if (subtransaction.state === 'open') subtransaction.state = 'cancelled';
    }
  }

  outcome(voter) {
    if (this.subtransactions.every((_, index) => this.#result(index, voter).committed === index)) return 'committed';
    return this.#abort(voter) ? 'aborted' : (this.#refusal(voter)?.error ?? 'pending');
  }

  #result(index, voter) {
    const { state, value, ballots } = this.subtransactions[index];
    if (!ballots.has(voter)) return { error: 'withdrawn' };
    if (state === 'open') return { waiting: true };
    if (state === 'cancelled') return { error: 'cancelled' };
    if (state === 'failed') return { error: 'no_quorum', subtransaction: index };
    return ballots.get(voter) === value ? { committed: index } : { error: 'outvoted', subtransaction: index };
  }

  #results(voter) {
    return this.subtransactions.map((_, index) => this.#result(index, voter));
  }

  #abort(voter) {
    return this.#results(voter).find(({ error }) => error === 'outvoted' || error === 'no_quorum');
  }

  #isWaiting(voter) {
    return this.#results(voter).some(({ waiting }) => waiting);
  }

  #refusal(voter) {
    if (this.#withdrawn.has(voter)) return { error: 'withdrawn' };
    if (this.#cancelled.has(voter)) return { error: 'cancelled' };
    return this.#abort(voter);
  }

  #weightOf(test) {
    return this.voters.filter(({ name }) => test(name)).reduce((sum, { weight }) => sum + weight, 0);
  }

  #settle(cause) {
    for (const subtransaction of this.subtransactions.filter(({ state }) => state === 'open')) {
      const { ballots } = subtransaction;
      const values = [...ballots.values(), Symbol('a value that nobody has chosen yet')];
      const chose = (name, value) => ballots.get(name) === value;
      const mayChoose = (name, value) => chose(name, value) || (!ballots.has(name) && !this.#refusal(name));
      const winner = values.find((value) => this.#weightOf((name) => chose(name, value)) >= this.threshold);
      if (winner !== undefined) {
        Object.assign(subtransaction, { state: 'decided', value: winner });
        this.reached.push('decided');
      } else if (values.every((value) => this.#weightOf((name) => mayChoose(name, value)) < this.threshold)) {
        subtransaction.state = 'failed';
        this.reached.push(`failed by ${cause}`);
      }
    }
  }
}

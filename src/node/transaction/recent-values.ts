/** The limit on the number of rounds plus the number of values. */
const CAPACITY = 20_000;

/**
 * The values that a replica's latest rounds gave to refs. A request for a copy lists the unreachable objects to send,
 * as of some generation. The values from later rounds must be sent too.
 */
export class RecentValues {
  #rounds: { generation: number; values: string[] }[] = [];
  #size = 0;

  get size(): number {
    return this.#size;
  }

  note(generation: number, values: string[]): void {
    if (this.#rounds.at(-1)?.generation !== generation - 1) this.clear();
    this.#rounds.push({ generation, values });
    this.#size += 1 + values.length;
    while (this.#size > CAPACITY) this.#size -= 1 + (this.#rounds.shift()?.values.length ?? 0);
  }

  clear(): void {
    this.#rounds = [];
    this.#size = 0;
  }

  /** The values of the rounds after generation `from`, up to `to`. Undefined if some of these rounds are forgotten. */
  between(from: number, to: number): string[] | undefined {
    const rounds = this.#rounds.filter(({ generation }) => generation > from && generation <= to);
    return rounds.length === to - from ? rounds.flatMap(({ values }) => values) : undefined;
  }
}

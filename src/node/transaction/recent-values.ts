/** Rounds and values together. */
const CAPACITY = 20_000;

/** The values that a replica's latest rounds gave to refs. A copy needs those that are newer than its list to keep. */
export class RecentValues {
  #rounds: { generation: number; values: string[] }[] = [];
  #size = 0;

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

  /** Those of the rounds after `from`, up to `to`. Nothing, if some are no longer known. */
  between(from: number, to: number): string[] | undefined {
    const rounds = this.#rounds.filter(({ generation }) => generation > from && generation <= to);
    return rounds.length === to - from ? rounds.flatMap(({ values }) => values) : undefined;
  }
}

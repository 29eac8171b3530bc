import { hash } from 'node:crypto';

/** A repeatable sequence of choices. */
export class Random {
  #drawn = 0;

  constructor(readonly seed: number | string) {}

  between(low: number, high: number): number {
    return low + ((high - low) * hash('sha256', `${this.seed} ${this.#drawn++}`, 'buffer').readUInt32BE()) / 2 ** 32;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const lots = items.map((item) => [this.between(0, 1), item] as const);
    return lots.sort(([a], [b]) => a - b).map(([, item]) => item);
  }

  pick<T>(items: readonly T[]): T | undefined {
    return items[Math.floor(this.between(0, items.length))];
  }
}

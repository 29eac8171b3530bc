import { hash } from 'node:crypto';

/** A repeatable sequence of choices. */
export class Random {
  #drawn = 0;

  constructor(seed) {
    this.seed = seed;
  }

  between(low, high) {
    return low + ((high - low) * hash('sha256', `${this.seed} ${this.#drawn++}`, 'buffer').readUInt32BE()) / 2 ** 32;
  }

  shuffled(items) {
    const lots = items.map((item) => [this.between(0, 1), item]);
    return lots.sort(([a], [b]) => a - b).map(([, item]) => item);
  }

  pick(items) {
    return items[Math.floor(this.between(0, items.length))];
  }
}

import { hash } from 'node:crypto';

/** A repeatable sequence of choices. */
export class Random {
  #state: number;

  constructor(seed: number) {
    this.#state = hash('sha256', String(seed), 'buffer').readInt32BE();
  }

  /** A counter, passed through the finalizer of MurmurHash3. */
  next(): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  chance(probability: number): boolean {
    return this.next() < probability;
  }

  below(count: number): number {
    return Math.floor(this.next() * count);
  }

  /** Each order of magnitude is as likely as any other. */
  between(least: number, most: number): number {
    return least * (most / least) ** this.next();
  }

  pick<T>(items: readonly T[]): T {
    if (items.length === 0) throw new RangeError('there is nothing to pick from');
    return this.pickIfAny(items) as T;
  }

  pickIfAny<T>(items: readonly T[]): T | undefined {
    return items[this.below(items.length)];
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.flatMap(() => left.splice(this.below(left.length), 1));
  }

  hex(digits: number): string {
    let text = '';
    while (text.length < digits) text += (2 ** 16 + this.below(2 ** 16)).toString(16).slice(1);
    return text;
  }
}

/**
 * Long work that takes turns with the event loop. Work that ends within one slice never pauses, except in the
 * simulator, which ends slices at random.
 */

import { setImmediate as nextTurn } from 'node:timers/promises';

/** Short, because another client's request needs dozens of turns, and each turn gives every long task a slice. */
const SLICE_MS = 2;
/** How many items the built-in sort is given at once. */
const RUN_ITEMS = 1024;

/**
 * Paces one task: `if (slices.due) await slices.pause()` between its steps. Loops that follow each other should share
 * one of these. Other code runs during a pause, so the task must not work on data that others change.
 */
export class Slices {
  #endsAt = performance.now() + SLICE_MS;

  /** The task ends at its first pause after `signal` has aborted. */
  constructor(readonly signal?: AbortSignal) {}

  get due(): boolean {
    return performance.now() >= this.#endsAt;
  }

  async pause(): Promise<void> {
    await nextTurn();
    this.signal?.throwIfAborted();
    this.#endsAt = performance.now() + SLICE_MS;
  }

  async forEach<T>(items: Iterable<T>, step: (item: T, index: number) => void): Promise<void> {
    let index = 0;
    for (const item of items) {
      step(item, index++);
      if (this.due) await this.pause();
    }
  }

  async map<T, U>(items: Iterable<T>, convert: (item: T, index: number) => U): Promise<U[]> {
    const results: U[] = [];
    await this.forEach(items, (item, index) => results.push(convert(item, index)));
    return results;
  }

  async distinct<T>(items: Iterable<T>): Promise<Set<T>> {
    const found = new Set<T>();
    await this.forEach(items, (item) => found.add(item));
    return found;
  }

  /** A sorted copy. Equal items keep their order. */
  async sorted<T>(items: readonly T[], compare: (a: T, b: T) => number): Promise<T[]> {
    if (this.due) await this.pause();
    if (items.length <= RUN_ITEMS) return items.toSorted(compare);
    const left = await this.sorted(items.slice(0, items.length >> 1), compare);
    const right = await this.sorted(items.slice(items.length >> 1), compare);
    if (compare(left.at(-1) as T, right[0] as T) <= 0) return left.concat(right);
    const merged: T[] = [];
    let [l, r] = [0, 0];
    while (l < left.length && r < right.length) {
      merged.push((compare(left[l] as T, right[r] as T) <= 0 ? left[l++] : right[r++]) as T);
      if (merged.length % RUN_ITEMS === 0 && this.due) await this.pause();
    }
    return merged.concat(left.slice(l), right.slice(r));
  }
}

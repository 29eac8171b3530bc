/** A page of a list ends with the item that takes it to this size, so it always has at least one. */
export const PAGE_BYTES = 2 ** 20;

/** How many of the first items it takes to reach `maxBytes`. Undefined if all of them together are smaller. */
export function countThatFills(items: Iterable<{ bytes: number }>, maxBytes = PAGE_BYTES): number | undefined {
  let [count, total] = [0, 0];
  for (const { bytes } of items) {
    count++;
    total += bytes;
    if (total >= maxBytes) return count;
  }
  return undefined;
}

/** Measures items as JSON, and only as far as the caller reads. */
export function* jsonSizes(items: unknown[]): Generator<{ bytes: number }> {
  for (const item of items) yield { bytes: Buffer.byteLength(JSON.stringify(item)) };
}

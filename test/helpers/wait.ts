import { setTimeout as sleep } from 'node:timers/promises';

type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>;

/** Polls until `check` returns something truthy, and returns that. A check that throws is tried again. */
export async function until<T>(what: string, check: () => T | Promise<T>, timeoutMs = 60_000): Promise<Truthy<T>> {
  const began = Date.now();
  // A check can cost the servers more than the work that is awaited, so the pause grows with the wait.
  const pauseMs = () => Math.min(15 + (Date.now() - began) / 5, 200);
  for (let cause: unknown; ; await sleep(pauseMs())) {
    try {
      const result = await check();
      if (result) return result as Truthy<T>;
    } catch (error) {
      cause = error;
    }
    if (Date.now() - began > timeoutMs) throw new Error(`timed out waiting until ${what}`, { cause });
  }
}

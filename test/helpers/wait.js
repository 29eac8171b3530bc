import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until `check` returns something truthy, and returns that. A check that throws is tried again. */
export async function until(what, check, timeoutMs = 60_000) {
  const deadline = Date.now() + timeoutMs;
  for (let cause; ; await sleep(25)) {
    try {
      const result = await check();
      if (result) return result;
    } catch (error) {
      cause = error;
    }
    if (Date.now() > deadline) throw new Error(`timed out waiting until ${what}`, { cause });
  }
}

import type { ActivityView } from '../../api/types.js';

const KEPT_SECONDS = 300;
/** Latencies are counted in logarithmic steps. With this many, a reported percentile is within 5% of the true value. */
const STEPS_PER_DOUBLING = 8;

/**
 * The writes of one second. `latencies` is a histogram by step, so the seconds of several coordinators can be added.
 */
export interface Second {
  time: number;
  failed: number;
  latencies: Record<number, number>;
}

/**
 * Counts the writes of the last few minutes. A second without writes has no entry, so an idle coordinator does no work.
 */
export class Activity {
  readonly seconds: Second[] = [];

  note(ms: number, failed: boolean): void {
    const time = Math.floor(Date.now() / 1000);
    let second = this.seconds.at(-1);
    if (second?.time !== time) {
      second = { time, failed: 0, latencies: {} };
      if (this.seconds.push(second) > KEPT_SECONDS + 1) this.seconds.shift();
    }
    const step = Math.round(Math.log2(Math.max(1, ms * 1000)) * STEPS_PER_DOUBLING);
    second.latencies[step] = (second.latencies[step] ?? 0) + 1;
    if (failed) second.failed++;
  }
}

/** Adds up the entries of each completed second, which may come from several coordinators. */
export function viewActivity(seconds: Second[], now = Date.now()): ActivityView {
  const to = Math.floor(now / 1000);
  const from = to - KEPT_SECONDS;
  const sums = new Map<number, Second>();
  for (const { time, failed, latencies } of seconds.filter(({ time }) => time >= from && time < to)) {
    const sum = sums.get(time) ?? { time, failed: 0, latencies: {} };
    sums.set(time, sum);
    sum.failed += failed;
    for (const [step, count] of Object.entries(latencies)) sum.latencies[+step] = (sum.latencies[+step] ?? 0) + count;
  }
  const views = Array.from(sums.values(), ({ time, failed, latencies }) => {
    const writes = Object.values(latencies).reduce((sum, count) => sum + count, 0);
    return { time, writes, failed, p50Ms: msAt(latencies, writes * 0.5), p99Ms: msAt(latencies, writes * 0.99) };
  });
  return { from, to, seconds: views.sort((a, b) => a.time - b.time) };
}

/** The latency of the write at `rank`. It relies on JavaScript listing an object's integer keys in ascending order. */
function msAt(latencies: Second['latencies'], rank: number): number {
  let seen = 0;
  for (const [step, count] of Object.entries(latencies)) {
    seen += count;
    if (seen >= rank) return Math.round(2 ** (+step / STEPS_PER_DOUBLING) / 10) / 100;
  }
  return 0;
}

/** A sample is `{value, times?}`: one figure for a run, and how long each of its operations took. */

export function quantile(values, fraction) {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.ceil(fraction * sorted.length) - 1];
}

export const median = (values) => quantile(values, 0.5);

export async function timed(operation) {
  const began = performance.now();
  await operation();
  return performance.now() - began;
}

/** The median time of an operation, run one after another. `prepare` is not timed. */
export async function latency(count, operation, prepare = () => {}) {
  const times = [];
  for (let index = 0; index < count; index++) {
    await prepare(index);
    times.push(await timed(() => operation(index)));
  }
  return { value: median(times), times };
}

/** Operations a second, with each of `operations` run again and again. Any error ends the benchmark. */
export async function rate(seconds, operations) {
  const times = [];
  const deadline = performance.now() + seconds * 1000;
  const repeat = async (operation) => {
    while (performance.now() < deadline) times.push(await timed(operation));
  };
  const took = await timed(() => Promise.all(operations.map(repeat)));
  return { value: (times.length * 1000) / took, times };
}

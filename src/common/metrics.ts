/** Metrics that coordinators and nodes share. Each value is read during a scrape, so an idle process does no work. */

import { Counter, Gauge, type Registry } from 'prom-client';

/** In seconds: from a sync on a fast disk to a large transfer. */
export const DURATION_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60];

/** Registers a metric whose value is kept elsewhere. It is a counter if its name ends in `_total`, or else a gauge. */
export function expose(registry: Registry, name: string, help: string, read: () => number): void {
  const metric: Counter | Gauge = new (name.endsWith('_total') ? Counter : Gauge)({
    name,
    help,
    registers: [registry],
    collect() {
      metric.reset();
      metric.inc(read());
    },
  });
}

export function exposeProcess(registry: Registry, prefix: string): void {
  expose(registry, `${prefix}process_cpu_seconds_total`, 'CPU time of the process, without its children', () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  expose(registry, `${prefix}process_resident_memory_bytes`, 'Resident memory', process.memoryUsage.rss);
  expose(registry, `${prefix}process_start_time_seconds`, 'When it started', () => performance.timeOrigin / 1000);
  const busy = (): number => performance.eventLoopUtilization().active / 1000;
  expose(registry, `${prefix}process_busy_seconds_total`, 'Time in which the main thread was not waiting', busy);
}

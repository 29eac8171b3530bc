/** What coordinators and nodes measure alike. Every value is read when it is asked for, so nothing runs at idle. */

import { Counter, Gauge, type Registry } from 'prom-client';

/** In seconds: from a sync on a fast disk to a large transfer. */
export const DURATION_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60];

/** A value that is kept elsewhere. A name that ends in `_total` makes it a counter. */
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

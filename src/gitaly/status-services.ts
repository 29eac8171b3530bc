import { Condition } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { VERSION } from '../common/version.js';
import { checkAvailability } from '../operations/availability.js';
import type { Call, Service } from './calls.js';
import type { GitalyDeps } from './deps.js';
import type { Storage } from './requests.js';

const WATCH_INTERVAL_MS = 1000;

export function serverService({ name, deps }: Storage): Service {
  return {
    async ServerInfo() {
      const { readable, writable, gitVersion } = await checkAvailability(deps);
      const storage = {
        storage_name: name,
        readable,
        writeable: writable,
        fs_type: 'comitia',
        filesystem_id: deps.store.clusterId,
        replication_factor: deps.cluster.replicationFactor,
      };
      return { server_version: VERSION, git_version: gitVersion, storage_statuses: [storage] };
    },
  };
}

/** Every service has the same health, which is that of `/readyz?for=reads`. The empty name stands for the whole server. */
export function healthService(deps: GitalyDeps, services: string[], closing: AbortSignal): Service {
  const names = ['', ...services];
  const current = (): Promise<string> =>
    deps.checkReady().then(
      () => 'SERVING',
      () => 'NOT_SERVING',
    );
  const pause = new Condition();
  closing.addEventListener('abort', () => pause.notify());

  return {
    async Check({ service }: { service: string }) {
      if (!names.includes(service)) throw new ComitiaError('not_found', `there is no service ${service}`);
      return { status: await current() };
    },

    async List() {
      const status = await current();
      return { statuses: Object.fromEntries(names.map((name) => [name, { status }])) };
    },

    async Watch({ service }: { service: string }, { send, signal }: Call) {
      for (let last = ''; !signal.aborted; ) {
        const isLast = closing.aborted;
        const status = names.includes(service) ? await current() : 'SERVICE_UNKNOWN';
        if (status !== last) await send({ status });
        last = status;
        // A watch has no end of its own, and would keep the server from closing.
        if (isLast) throw new ComitiaError('unavailable', 'the coordinator is stopping');
        if (!closing.aborted) await pause.wait(WATCH_INTERVAL_MS, signal);
      }
    },
  };
}

import { mkdirSync, rmSync } from 'node:fs';
import { COORDINATOR_TUNING, NODE_TUNING, PROCESS, SECURITY, type UP } from '../config/options.js';
import type { Secret } from '../config/secrets.js';
import type { Configuration } from '../config/settings.js';
import type { Addresses, ChildSpec } from './child.js';
import type { ClusterFolder } from './folder.js';

export interface Plan {
  configuration: Configuration<typeof UP>;
  folder: ClusterFolder;
}

/** A child's environment. It leaves out the user's COMITIA_* variables, which `up` has already turned into flags. */
function environment(secrets: Record<string, Secret>): NodeJS.ProcessEnv {
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith('COMITIA_')));
  for (const [variable, { file, lines }] of Object.entries(secrets)) {
    if (file) env[`${variable}_FILE`] = file;
    else env[variable] = lines.join('\n');
  }
  return env;
}

export function nodeSpec({ configuration, folder }: Plan, name: string, secrets: Record<string, Secret>): ChildSpec {
  const dir = folder.path(name);
  return {
    name,
    args: ['node', `--name=${name}`, `--dir=${dir}`, ...configuration.flagsFor({ ...NODE_TUNING, ...PROCESS })],
    env: environment(secrets),
    listen: { address: '127.0.0.1:0' },
    // If the user has deleted the folder, the node starts as if on a new disk, and is refilled.
    prepare: () => mkdirSync(dir, { recursive: true, mode: 0o700 }),
  };
}

export function coordinatorSpec(
  { configuration, folder }: Plan,
  listen: Addresses,
  nodes: string[],
  secrets: Record<string, Secret>,
): ChildSpec {
  // The system's temporary folder may be memory, and a pack in flight can be gigabytes.
  const spool = folder.path('coordinator-tmp');
  return {
    name: 'coordinator',
    args: [
      'coordinator',
      `--store=${folder.path('store.db')}`,
      ...nodes.map((node) => `--node=${node}`),
      ...configuration.flagsFor({ ...COORDINATOR_TUNING, ...SECURITY, ...PROCESS }),
    ],
    env: { ...environment(secrets), TMPDIR: spool },
    listen,
    prepare() {
      rmSync(spool, { recursive: true, force: true });
      mkdirSync(spool, { mode: 0o700 });
    },
  };
}

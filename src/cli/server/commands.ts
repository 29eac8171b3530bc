import type { Command } from 'commander';
import { configure } from '../config/configure.js';
import { COORDINATOR, NODE, STORE, STORE_COPY, STORE_REBUILD, UP } from '../config/options.js';
import { addSettings } from '../config/settings.js';

function epilogue(secrets: string): string {
  return `
Each option is also a variable (--log-level is COMITIA_LOG_LEVEL).
A flag beats a variable, which beats the file.

Secrets, each also as NAME_FILE:
  ${secrets}`;
}

/** The servers are imported on demand: loading gRPC and SQLite would slow down every client command. */
export function addServerCommands(program: Command): void {
  addSettings(program.command('up'), UP)
    .description('run a whole cluster on this machine')
    .addHelpText(
      'after',
      epilogue('COMITIA_CLUSTER_SECRET, COMITIA_ADMIN_TOKEN, COMITIA_GITALY_TOKEN (generated unless set)'),
    )
    .action(async (flags) => {
      const configuration = await configure(UP, flags);
      await (await import('../up/up.js')).runUp(configuration);
    });

  addSettings(program.command('node'), NODE)
    .description('run a storage node')
    .addHelpText('after', epilogue('COMITIA_CLUSTER_SECRET'))
    .action(async (flags) => {
      const { values } = await configure(NODE, flags);
      await (await import('./node.js')).runNode(values);
    });

  addSettings(program.command('coordinator'), COORDINATOR)
    .description('run a coordinator, which clients talk to')
    .addHelpText(
      'after',
      epilogue('COMITIA_CLUSTER_SECRET, COMITIA_ADMIN_TOKEN, COMITIA_GITALY_TOKEN (for --grpc-listen)'),
    )
    .action(async (flags) => {
      const { values } = await configure(COORDINATOR, flags);
      await (await import('./coordinator.js')).runCoordinator(values);
    });
}

export function addStoreCommands(program: Command): void {
  const group = program.command('store').description('move or rebuild the store, while no coordinator runs');
  const json = ['--json', 'print the result as JSON'] as const;

  addSettings(group.command('copy'), { store: { ...STORE, argument: 'url', help: 'the empty database to copy into' } })
    .description('copy an SQLite store into PostgreSQL')
    .argument('<file>', 'the SQLite store')
    .option(...json)
    .addHelpText('after', epilogue('COMITIA_STORE (for a URL with a password)'))
    .action(async (file: string, flags) => {
      const { values } = await configure(STORE_COPY, flags);
      await (await import('./store.js')).runCopy(file, values.store, flags.json);
    });

  const { node, 'tls-ca': ca } = COORDINATOR;
  addSettings(group.command('rebuild'), { store: STORE, node, 'tls-ca': ca })
    .description('make a lost store anew from what the nodes hold')
    .option(...json)
    .addHelpText('after', epilogue('COMITIA_CLUSTER_SECRET'))
    .action(async (flags) => {
      const { values } = await configure(STORE_REBUILD, flags);
      await (await import('./store.js')).runRebuild(values, flags.json);
    });
}

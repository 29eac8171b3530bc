import type { Command } from 'commander';
import { COORDINATOR, NODE, UP } from '../config/options.js';
import { addSettings, configure } from '../config/settings.js';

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

#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { ComitiaError } from '../common/errors.js';
import { VERSION } from '../common/version.js';
import { addKeyCommands, addTokenCommands } from './client/access.js';
import { addAuditCommand } from './client/audit.js';
import { addClusterCommands } from './client/cluster.js';
import { addEventsCommand } from './client/events.js';
import { addGitCommand } from './client/git.js';
import { addIssuerCommands } from './client/issuer.js';
import { addLfsCommands } from './client/lfs.js';
import { addLoginCommands } from './client/login.js';
import { addPolicyCommands } from './client/policy.js';
import { addPushMirrorCommands } from './client/push-mirror.js';
import { addRefCommands } from './client/ref.js';
import { addRepoCommands } from './client/repo.js';
import { addStatusCommand } from './client/status.js';
import { addBackupCommands } from './client/transfer.js';
import { addWebhookCommands } from './client/webhook.js';
import { EXIT, exitStatusOf, UsageError } from './exit.js';
import { printError, printJson } from './output.js';
import { addServerCommands, addStoreCommands } from './server/commands.js';

const program = new Command('comitia')
  .description('A replicated Git server whose replicas vote on every ref change.')
  .version(VERSION)
  .showHelpAfterError('(add --help for usage)')
  .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'comitia:')) })
  .exitOverride();

addServerCommands(program);
addLoginCommands(program);
addStatusCommand(program);
addClusterCommands(program);
addRepoCommands(program);
addRefCommands(program);
addLfsCommands(program);
addGitCommand(program);
addTokenCommands(program);
addKeyCommands(program);
addIssuerCommands(program);
addPolicyCommands(program);
addEventsCommand(program);
addWebhookCommands(program);
addPushMirrorCommands(program);
addAuditCommand(program);
addBackupCommands(program);
addStoreCommands(program);

// `--json` is read from the raw arguments, because a usage error must honour it too.
const args = process.argv.slice(2);
const json = (args.includes('--') ? args.slice(0, args.indexOf('--')) : args).includes('--json');

function report(thrown: unknown): number {
  const fromCommander = thrown instanceof CommanderError;
  if (fromCommander && thrown.exitCode === 0) return EXIT.done;
  const error = fromCommander ? new UsageError(thrown.message.replace(/^error: /, '')) : ComitiaError.from(thrown);
  if (json) printJson({ error: error.toBody() });
  else if (!fromCommander) printError(error);
  return exitStatusOf(error);
}

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = report(error);
}

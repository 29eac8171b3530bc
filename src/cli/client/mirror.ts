import type { Command } from 'commander';
import { findSecret } from '../config/secrets.js';
import { printable, printLine } from '../output.js';
import { repoArgument } from './command.js';
import { connect } from './connect.js';
import { type TraceFlags, traced, tracedCommand } from './trace.js';

/** The text is partly the upstream server's. */
function printProgress(text: string): void {
  process.stderr.write(printable(text, '\r\n\t'));
}

export function addMirrorCommand(group: Command): void {
  tracedCommand(group, 'mirror', "make a repository's refs those of another server, creating it if needed")
    .addArgument(repoArgument())
    .argument('<url>', 'an http:// or https:// Git URL')
    .option('--username <name>', 'the user there; the password comes from COMITIA_MIRROR_PASSWORD or its _FILE')
    .option('-q, --quiet', "leave out Git's progress")
    .action(async (repo: string, url: string, flags: TraceFlags & { username?: string; quiet?: boolean }) => {
      const { username, idempotencyKey } = flags;
      const password = findSecret('COMITIA_MIRROR_PASSWORD')?.lines[0];
      const onProgress = flags.quiet || flags.json ? undefined : printProgress;
      const client = await connect(flags);
      const write = client.mirror(repo, { url, username, password }, { idempotencyKey, onProgress });
      // The URL may hold credentials, so it is never printed.
      await traced(
        client,
        flags,
        write,
        ({ generation }) => printLine(`Mirrored ${repo} at generation ${generation}.`),
        {
          subtransactions: true,
        },
      );
    });
}

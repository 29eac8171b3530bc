import type { Command } from 'commander';
import { printLine, printTable } from '../output.js';
import { type ReadFlags, readCommand, repoArgument, show } from './command.js';
import { connect } from './connect.js';
import { refField, refName } from './ref-name.js';
import { type TraceFlags, traced, tracedCommand } from './trace.js';

type RefFlags = TraceFlags & { old?: string };

const HEX_DIGITS = { sha1: 40, sha256: 64 };

export function addRefCommands(program: Command): void {
  const group = program.command('ref').description('list, write and delete refs');

  readCommand(group, 'list', "list a repository's refs")
    .addArgument(repoArgument())
    .option('--prefix <text>', 'only those whose name starts with this')
    .action(async (repo: string, flags: ReadFlags & { prefix?: string }) => {
      const client = await connect(flags);
      show(flags, await client.refs(repo, { prefix: flags.prefix }), ({ refs }) =>
        printTable([['OBJECT', 'REF'], ...refs.map((ref) => [ref.oid, refName(ref)])]),
      );
    });

  tracedCommand(group, 'write', 'create or move a ref on all replicas')
    .addArgument(repoArgument())
    .argument('<ref>', 'a full name, such as refs/heads/main')
    .argument('<new>', 'a full object ID, HEAD, a full ref name or a branch name')
    .option('--old <oid>', 'only if the ref is at this object ID; all zeros: only if it does not exist')
    .action(async (repo: string, ref: string, revision: string, flags: RefFlags) => {
      const client = await connect(flags);
      const write = client.writeRefs(repo, [{ ...refField(ref), new: revision, old: flags.old }], flags);
      await traced(client, flags, write, ({ generation }) => printLine(`Wrote ${ref} at generation ${generation}.`));
    });

  tracedCommand(group, 'delete', 'delete a ref on all replicas')
    .addArgument(repoArgument())
    .argument('<ref>', 'a full name, such as refs/heads/topic')
    .option('--old <oid>', 'only if the ref is at this object ID')
    .action(async (repo: string, ref: string, flags: RefFlags) => {
      const client = await connect(flags);
      const zero = '0'.repeat(HEX_DIGITS[(await client.repository(repo)).objectFormat]);
      const write = client.writeRefs(repo, [{ ...refField(ref), new: zero, old: flags.old }], flags);
      await traced(client, flags, write, ({ generation }) => printLine(`Deleted ${ref} at generation ${generation}.`));
    });
}

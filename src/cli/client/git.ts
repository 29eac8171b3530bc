import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import type { CommandAnswer } from '../../api/types.js';
import { decodeText } from '../config/text-file.js';
import { EXIT } from '../exit.js';
import { repoArgument } from './command.js';
import { connect } from './connect.js';
import { type TraceFlags, traced, tracedCommand } from './trace.js';

function relay({ stdout, stderr, exitCode }: CommandAnswer): void {
  process.stdout.write(stdout);
  if (stderr || exitCode === 0) process.stderr.write(stderr);
  else process.stderr.write(`comitia: git exited with status ${exitCode}\n`);
}

export function addGitCommand(program: Command): void {
  tracedCommand(program, 'git', 'run a Git command on every replica, as one transaction')
    .usage('[options] <repo> -- <git-arguments...>')
    .addArgument(repoArgument())
    .argument('<git-arguments...>', 'branch, tag, update-ref, symbolic-ref or notes, and its arguments')
    .action(async (repo: string, args: string[], flags: TraceFlags) => {
      const client = await connect(flags);
      // Without --stdin, reading standard input would hang on a terminal, or swallow the input of a shell loop.
      const stdin = args.includes('--stdin') ? decodeText(await buffer(process.stdin), 'standard input') : undefined;
      const write = client.git(repo, { args, stdin }, flags);
      const { exitCode } = await traced(client, flags, write, relay, { subtransactions: true });
      if (exitCode !== 0) process.exitCode = EXIT.failed;
    });
}

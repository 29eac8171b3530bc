/** The commands that work with a repository's content without a clone. */

import type { Command } from 'commander';
import type { NewMerge, PathField, Person } from '../../api/content.js';
import { matching, oneOf } from '../config/values.js';
import { counted, printLine, printNotice, printTable } from '../output.js';
import {
  checkedOption,
  type ReadFlags,
  readCommand,
  repoArgument,
  show,
  type WriteFlags,
  writeCommand,
} from './command.js';
import { connect } from './connect.js';

const REV = 'the revision to read (default: HEAD)';
const STRATEGIES = ['merge', 'squash', 'rebase', 'fast-forward-only'] as const;

function person(text: string): Person {
  const [name = '', email = ''] = matching(
    /^[^<>]+<[^<>]+>$/,
    "a person, as in 'Name <email>'",
  )(text.trim()).split(/[<>]/);
  return { name, email };
}

function pathOf({ path, pathBase64 = '' }: PathField): string {
  return path ?? Buffer.from(pathBase64, 'base64').toString();
}

export function addContentCommands(group: Command): void {
  readCommand(group, 'grep', "search a repository's files")
    .addArgument(repoArgument())
    .argument('<text>')
    .option('--rev <revision>', REV)
    .option('--path <path>', 'only this file or folder')
    .option('--regex', 'take the text as an extended regular expression')
    .option('-i, --ignore-case')
    .action(
      async (
        repo: string,
        q: string,
        flags: ReadFlags & { rev?: string; path?: string; regex?: boolean; ignoreCase?: boolean },
      ) => {
        const { rev, path, regex, ignoreCase } = flags;
        const client = await connect(flags);
        for await (const page of client.grep(repo, { q, rev, path, regex, ignoreCase, limit: 1000 }).pages()) {
          show(flags, page, ({ matches, skipped = [] }) => {
            for (const match of matches) printLine(`${pathOf(match)}:${match.line}:${plain(match.text)}`);
            for (const file of skipped) printNotice(`${pathOf(file)} is too large to search`);
          });
        }
      },
    );

  readCommand(group, 'blame', "show the commit that has brought each of a file's lines")
    .addArgument(repoArgument())
    .argument('<path>')
    .option('--rev <revision>', REV)
    .action(async (repo: string, path: string, flags: ReadFlags & { rev?: string }) => {
      const client = await connect(flags);
      show(flags, await client.blame(repo, { path, rev: flags.rev, limit: 10_000 }), ({ ranges }) =>
        printTable(
          ranges.flatMap(({ commit, author, line, lines }) =>
            lines.map((text, index) => [
              commit.slice(0, 12),
              author.name,
              author.date?.slice(0, 10),
              line + index,
              plain(text),
            ]),
          ),
        ),
      );
    });

  readCommand(group, 'compare', 'list the commits that only one of two revisions has')
    .addArgument(repoArgument())
    .argument('<from>')
    .argument('<to>')
    .option('--from-repo <repo>', 'the repository in which <from> is a revision')
    .action(async (repo: string, from: string, to: string, flags: ReadFlags & { fromRepo?: string }) => {
      const client = await connect(flags);
      show(flags, await client.compare(repo, { from, to, fromRepo: flags.fromRepo }), (found) => {
        const base = found.mergeBase ? `Their merge base is ${found.mergeBase}.` : 'They have no history in common.';
        printLine(`${to} is ${counted(found.ahead, 'commit')} ahead of ${from}, and ${found.behind} behind. ${base}`);
        const sides = Object.entries({ ahead: found.commitsAhead, behind: found.commitsBehind });
        printTable(
          sides.flatMap(([side, commits]) =>
            commits.map(({ oid, message }) => [side, oid.slice(0, 12), message.split('\n', 1)[0]]),
          ),
        );
      });
    });

  writeCommand(group, 'merge', 'merge a revision into a branch')
    .addArgument(repoArgument())
    .argument('<branch>')
    .argument('<from>')
    .addOption(checkedOption('--author <who>', "as in 'Name <email>'", person).makeOptionMandatory())
    .addOption(checkedOption('--strategy <name>', `${STRATEGIES.join(', ')} (default: merge)`, oneOf(...STRATEGIES)))
    .option('--from-repo <repo>', 'the repository in which <from> is a revision')
    .option('-m, --message <text>')
    .option('--dry-run', 'only say whether it would have conflicts')
    .action(
      async (repo: string, branch: string, from: string, flags: WriteFlags & Omit<NewMerge, 'branch' | 'from'>) => {
        const { author, strategy, fromRepo, message, dryRun } = flags;
        const client = await connect(flags);
        const answer = await client.merge(repo, { branch, from, author, strategy, fromRepo, message, dryRun }, flags);
        show(flags, answer, ({ result, commit }) =>
          printLine(
            dryRun ? `The result would be ${result}.` : `The result is ${result}, and ${branch} is at ${commit}.`,
          ),
        );
      },
    );
}

/** Other control characters are shown escaped. */
function plain(line: string): string {
  return line.replace(/\r$/, '').replaceAll('\t', '    ');
}

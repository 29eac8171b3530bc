import { type Command, Option } from 'commander';
import type { ProtectionList } from '../../api/types.js';
import { UsageError } from '../exit.js';
import { printLine, printTable } from '../output.js';
import { repoArgument, show, type WriteFlags, writeCommand } from './command.js';
import { connect } from './connect.js';

interface Flags extends WriteFlags {
  allowForce?: boolean;
  allowDelete?: boolean;
  remove?: boolean;
}

function printRules({ rules }: ProtectionList): void {
  const word = (allowed: boolean): string => (allowed ? 'allowed' : 'refused');
  const rows = rules.map(({ pattern, allowForce, allowDelete }) => [pattern, word(allowForce), word(allowDelete)]);
  if (rows.length > 0) printTable([['PATTERN', 'FORCE', 'DELETE'], ...rows]);
  else printLine('No ref is protected.');
}

export function addProtectCommand(group: Command): void {
  writeCommand(group, 'protect', 'protect refs against force-pushes and deletion, or list the rules')
    .addArgument(repoArgument())
    .argument('[pattern...]', "globs of full ref names, such as refs/heads/main or 'refs/tags/**'")
    .option('--allow-force', 'let them be forced')
    .option('--allow-delete', 'let them be deleted')
    .addOption(new Option('--remove', 'remove these rules').conflicts(['allowForce', 'allowDelete']))
    .action(async (repo: string, patterns: string[], flags: Flags) => {
      const { allowForce = false, allowDelete = false, remove } = flags;
      if (patterns.length === 0 && (allowForce || allowDelete || remove)) throw new UsageError('give a pattern');
      const client = await connect(flags);
      if (patterns.length === 0) return show(flags, await client.protections(repo), printRules);
      const change = remove
        ? { remove: patterns }
        : { add: patterns.map((pattern) => ({ pattern, allowForce, allowDelete })) };
      show(flags, await client.changeProtections(repo, change, flags), printRules);
    });
}

import type { Command } from 'commander';
import type { LogEntryView, LogPage } from '../../api/types.js';
import { integer } from '../config/values.js';
import { printTable, type Row } from '../output.js';
import { checkedOption, type ReadFlags, readCommand, repoArgument, show } from './command.js';
import { connect } from './connect.js';
import { refName } from './ref-name.js';

/** Below the idle timeout of common proxies. */
const WAIT_SECONDS = 25;
const HEADER = ['GENERATION', 'TIME', 'TYPE', 'ACTOR', 'CHANGE'];
/** Minimum column widths, so that the rows that --follow prints later line up with the first rows. */
const WIDTHS = [10, 24, 6, 5];

/** Describes an entry's changes. Object IDs are given in full, since undoing a write needs the old ID. */
function changesOf({ type, updates, name, defaultBranch, protections, replicas }: LogEntryView): string[] {
  const shown = (oid: string): string => (/^0+$/.test(oid) ? '(none)' : oid);
  const changes = updates.map((update) => `${refName(update)} ${shown(update.old)} -> ${shown(update.new)}`);
  if (protections) changes.push(`rules ${protections.map(({ pattern }) => pattern).join(' ') || '(none)'}`);
  if (type === 'placement') changes.push(`replicas ${replicas?.join(' ')}`);
  if (defaultBranch !== undefined) changes.unshift(`default branch ${defaultBranch}`);
  if (name !== undefined) changes.unshift(`name ${name}`);
  return changes.length > 0 ? changes : [''];
}

function rowsOf({ entries }: LogPage): Row[] {
  return entries.flatMap((entry) =>
    changesOf(entry).map((change) => [entry.generation, entry.time, entry.type, entry.actor.name, change]),
  );
}

export function addLogCommand(group: Command): void {
  readCommand(group, 'log', "show a repository's writes, oldest first")
    .addArgument(repoArgument())
    .addOption(checkedOption('--after <generation>', 'only the writes after this generation', integer(0)))
    .option('-f, --follow', 'go on printing writes as they happen')
    .action(async (repo: string, flags: ReadFlags & { after?: number; follow?: boolean }) => {
      const client = await connect(flags);
      // The repository is followed by ID, so that a rename neither ends the log nor switches to the name's next owner.
      const followed = flags.follow ? await client.repository(repo) : undefined;
      const target = followed ? `id:${followed.id}` : repo;
      let page = await client.log(target, { after: flags.after });
      show(flags, page, () => printTable([HEADER, ...rowsOf(page)], WIDTHS));
      if (!followed) return;

      let after = page.entries.at(-1)?.generation ?? flags.after ?? followed.generation;
      for (;;) {
        page = await client.log(target, { after, wait: WAIT_SECONDS });
        const last = page.entries.at(-1);
        if (last) {
          show(flags, page, () => printTable(rowsOf(page), WIDTHS));
          after = last.generation;
        } else {
          const { deletedAt, generation } = await client.repository(target);
          if (deletedAt && after >= generation) return;
        }
      }
    });
}

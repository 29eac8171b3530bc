import type { Command } from 'commander';
import type { LogEntryView, LogPage } from '../../api/types.js';
import { integer } from '../config/values.js';
import { printTable, type Row } from '../output.js';
import { checkedOption, type ReadFlags, readCommand, repoArgument } from './command.js';
import { connect } from './connect.js';
import { refName } from './ref-name.js';

/** Below the idle timeout of common proxies. */
const WAIT_SECONDS = 25;
const HEADER = ['GENERATION', 'TIME', 'TYPE', 'ACTOR', 'CHANGE'];
/** Minimum column widths, so that the rows that --follow prints later line up with the first rows. */
const WIDTHS = [10, 24, 6, 5];

/** Describes an entry's changes. Object IDs are given in full, since undoing a write needs the old ID. */
export function changesOf(entry: LogEntryView): string[] {
  const { type, updates, name, defaultBranch, protections, replicas, lfs } = entry;
  const shown = (oid: string): string => (/^0+$/.test(oid) ? '(none)' : oid);
  const changes = updates.map((update) => `${refName(update)} ${shown(update.old)} -> ${shown(update.new)}`);
  if (protections) changes.push(`rules ${protections.map(({ pattern }) => pattern).join(' ') || '(none)'}`);
  if (entry.public !== undefined) changes.push(entry.public ? 'public' : 'private');
  if (type === 'placement') changes.push(`replicas ${replicas?.join(' ')}`);
  for (const { oid } of lfs?.added ?? []) changes.push(`added ${oid}`);
  for (const { oid } of lfs?.dropped ?? []) changes.push(`dropped ${oid}`);
  if (lfs?.reserved) changes.push(`objects reserved: ${lfs.reserved}`);
  if (lfs?.locked) changes.push(`locked ${lfs.locked}`);
  if (lfs?.unlocked) changes.push(`unlocked ${lfs.unlocked}`);
  if (defaultBranch !== undefined) changes.unshift(`default branch ${defaultBranch}`);
  if (name !== undefined) changes.unshift(`name ${name}`);
  return changes.length > 0 ? changes : [''];
}

function rowsOf({ entries }: LogPage): Row[] {
  return entries.flatMap((entry) =>
    changesOf(entry).map((change) => [entry.generation, entry.time, entry.type, entry.actor.name, change]),
  );
}

/**
 * Prints each page as it arrives, and returns the last entry's generation. Under `--json` the pages are printed as one
 * body. Only the first listing is printed even if it is empty.
 */
async function printPages(
  pages: AsyncIterable<LogPage>,
  { json }: ReadFlags,
  isFirst: boolean,
): Promise<number | undefined> {
  let last: number | undefined;
  let hasBegun = false;
  try {
    for await (const page of pages) {
      const { entries } = page;
      if (entries.length === 0 && (hasBegun || !isFirst)) continue;
      const opening = hasBegun ? (last === undefined ? '' : ',') : '{"entries":[';
      if (json) process.stdout.write(opening + JSON.stringify(entries).slice(1, -1));
      else printTable(isFirst && !hasBegun ? [HEADER, ...rowsOf(page)] : rowsOf(page), WIDTHS);
      hasBegun = true;
      last = entries.at(-1)?.generation;
    }
  } finally {
    if (json && hasBegun) process.stdout.write(']}\n');
  }
  return last;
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
      const last = await printPages(client.log(target, { after: flags.after }).pages(), flags, true);
      if (!followed) return;

      let after = last ?? flags.after ?? followed.generation;
      for (;;) {
        const reached = await printPages(client.log(target, { after, wait: WAIT_SECONDS }).pages(), flags, false);
        if (reached !== undefined) {
          after = reached;
        } else {
          const { deletedAt, generation } = await client.repository(target);
          if (deletedAt && after >= generation) return;
        }
      }
    });
}

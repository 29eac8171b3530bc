import { once } from 'node:events';
import type { Command } from 'commander';
import type { FeedEvent, FeedQuery } from '../../api/events.js';
import { WAIT_SECONDS } from '../../client/calls.js';
import { oneOf } from '../config/values.js';
import { printJson, printTable, type Row } from '../output.js';
import { checkedOption, type ReadFlags, readCommand } from './command.js';
import { connect } from './connect.js';
import { changesOf } from './log.js';

const HEADER = ['TIME', 'REPOSITORY', 'TYPE', 'ACTOR', 'CHANGE'];
/** Minimum column widths, so that the rows of later pages line up with the first rows. */
const WIDTHS = [24, 24, 6, 5];

interface Flags extends ReadFlags, Pick<FeedQuery, 'from'> {
  cursor?: string;
  follow?: boolean;
}

function rowsOf(event: FeedEvent): Row[] {
  const { time, repo, type, actor, previousName } = event;
  return changesOf(event).map((change) => [time, previousName ?? repo, type, actor.name, change]);
}

export function addEventsCommand(program: Command): void {
  readCommand(program, 'events', 'show the writes to all repositories with a prefix, oldest first')
    .argument('[prefix]', "the start of the repositories' names, such as team/")
    .addOption(
      checkedOption('--from <oldest|now>', 'where to start (default: oldest)', oneOf('oldest', 'now')).conflicts(
        'cursor',
      ),
    )
    .option('--cursor <cursor>', 'go on after the page that --json printed with this as its resume')
    .option('-f, --follow', 'go on printing writes as they happen')
    .action(async (prefix: string | undefined, flags: Flags) => {
      const client = await connect(flags);
      let { cursor } = flags;
      let isFirst = true;
      do {
        const wait: number | undefined = isFirst ? undefined : WAIT_SECONDS;
        for await (const page of client.events({ prefix, from: flags.from, cursor, wait }).pages()) {
          if (!flags.json) printTable([...(isFirst ? [HEADER] : []), ...page.events.flatMap(rowsOf)], WIDTHS);
          else if (isFirst || page.events.length > 0) printJson(page);
          [cursor, isFirst] = [page.resume, false];
          if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
        }
      } while (flags.follow);
    });
}

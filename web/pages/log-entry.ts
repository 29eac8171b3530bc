import type { LogEntryView, LogPage } from '../../src/api/types.js';
import { get, session } from '../api.js';
import type { Child } from '../dom.js';
import { clock, counted, number, refName } from '../format.js';
import { card, code, facts, heading, link, pager, table } from '../parts/common.js';
import { moveOf, votesLink, writeOf } from '../parts/log.js';
import type { Place } from '../place.js';
import { readRepository } from './repository.js';

const UPDATES = 100;

/** An entry never changes, and reading a large one is costly. */
let cached: { key: string; entry: LogEntryView } | undefined;

async function readEntry({ id, query }: Place, generation: number, index: number): Promise<LogEntryView> {
  const path = `/repos/id:${encodeURIComponent(id)}/log`;
  const start = query.cursor ? { cursor: query.cursor } : { after: generation - 1 };
  const { entries } = await get<LogPage>(path, { ...start, limit: 1, preview: UPDATES });
  const entry = entries.find((each) => each.generation === generation && each.index === index);
  if (!entry) throw new Error('the log has no such entry');
  return entry;
}

/** Every ref that one write has changed. */
export async function logEntryPage(place: Place, generation: string, index: string): Promise<Child> {
  const key = JSON.stringify([session.serial, place]);
  const [repo, entry] = await Promise.all([
    readRepository(place.id),
    cached?.key === key ? cached.entry : readEntry(place, Number(generation), Number(index)),
  ]);
  cached = { key, entry };
  const rows = entry.updates.map((update) => [code(refName(update)), moveOf(update, 10)]);
  return [
    heading('Log entry', votesLink(entry, 'Show its votes')),
    card(
      'Updates',
      counted(entry.updateCount ?? rows.length, 'ref'),
      facts({
        Repository: link(`repos/${repo.id}/replicas`, {}, repo.name),
        Generation: number(entry.generation),
        Time: clock(entry.time),
        Write: writeOf(entry),
      }),
      table(['Ref', 'Change'], rows, 'It changed no ref.'),
      pager(place, 'cursor', entry.moreUpdates, ['First page', 'Next page']),
    ),
  ];
}

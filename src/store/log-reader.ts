/** Reads the log in bounded memory, however large its entries are. */

import { StringDecoder } from 'node:string_decoder';
import { ComitiaError } from '../common/errors.js';
import { parseFragments } from '../common/json-parts.js';
import { Slices } from '../common/slices.js';
import { LOG_PAGE_BYTES, type LogEntry, type LogHeader, type LogRow, type Store } from './store.js';

/** The first piece is small, since it is all that a preview needs. */
const FIRST_PIECE_BYTES = 128 * 1024;
/** The database reads the whole entry for each piece, so the later pieces are large. */
const PIECE_BYTES = 2 * 2 ** 20;
/** A fragment is small, because in each turn of the event loop every reader works on one. */
const FRAGMENT_BYTES = 32 * 1024;
const FRAGMENT_UPDATES = 250;

/** Some of an entry's fields. A list, such as `updates`, may go on in the next fragment. */
export type LogFragment = Partial<LogEntry>;

/** Yields the log's pages after a generation, up to the end of the log. */
export async function* logPages(
  store: Pick<Store, 'log'>,
  repo: string,
  generation: number,
  limit: number,
): AsyncGenerator<LogRow[]> {
  for (let after = generation; ; ) {
    const rows = await store.log(repo, after, limit);
    yield rows;
    if (rows.length < limit && rows.reduce((sum, { bytes }) => sum + bytes, 0) < LOG_PAGE_BYTES) return;
    after = rows.at(-1)?.generation ?? after;
  }
}

/** Yields an entry in fragments. It throws `log_gap` if the entry leaves the log before it has been read. */
export async function* fragmentsOf(
  store: Pick<Store, 'logBytes'>,
  repo: string,
  row: LogRow,
): AsyncGenerator<LogFragment> {
  if ('isUnread' in row) return yield* parseFragments<LogEntry>(textOf(store, repo, row));
  const { generation, index, time, round, bytes, ...entry } = row;
  if (entry.updates.length <= FRAGMENT_UPDATES) return yield entry;
  const { updates, ...rest } = entry;
  const slices = new Slices();
  yield rest;
  for (let start = 0; start < updates.length; start += FRAGMENT_UPDATES) {
    yield { updates: updates.slice(start, start + FRAGMENT_UPDATES) };
    if (slices.due) await slices.pause();
  }
}

async function* textOf(store: Pick<Store, 'logBytes'>, repo: string, header: LogHeader): AsyncGenerator<string> {
  const decoder = new StringDecoder();
  for (let start = 0, length = FIRST_PIECE_BYTES; ; start += length, length = PIECE_BYTES) {
    const piece = await store.logBytes(repo, header, [start, length]);
    if (!piece) throw entryExpired(header.generation);
    for (let at = 0; at < piece.length; at += FRAGMENT_BYTES)
      yield decoder.write(piece.subarray(at, at + FRAGMENT_BYTES));
    if (piece.length < length) return;
  }
}

export function entryExpired(generation: number): ComitiaError {
  const message = `the log begins after generation ${generation}: older entries have expired (--retention)`;
  return new ComitiaError('log_gap', message, { oldest: generation + 1 });
}

/**
 * Searches a commit's files. Git is given blobs, a batch at a time, and not the tree. So large files can be left out,
 * no attribute has a say, and a page can end anywhere.
 */

import type { GrepMatch, PathField } from '../../api/content.js';
import { ByteReader, reading } from '../../common/byte-reader.js';
import { ComitiaError } from '../../common/errors.js';
import { kindOf } from '../../git/object-formats.js';
import { pathField } from '../../git/path.js';
import { refToText } from '../../git/ref-name.js';
import { type GitCommand, isGitRefusal, streamAnswer, streamGit } from '../../git/run.js';
import type { ContentCalls, Search, SearchPosition } from '../../rpc/content.js';
import { MAX_TEXT_BYTES, withinBounds } from './bounds.js';
import { PageRoom } from './page-room.js';
import { parseTreeRow } from './tree-rows.js';
import type { View } from './view.js';

const BATCH = { files: 1000, bytes: 16 * 2 ** 20 };
/** After this time a page ends with its current batch, however few matches it has. */
const PAGE_MS = 2000;
const KEPT_LINE_BYTES = 2000;

type Git = (args: string[]) => GitCommand;
type Line = Omit<GrepMatch, keyof PathField>;

interface File {
  index: number;
  path: string;
  oid: string;
  size: number;
}

export async function grep(view: View, request: ContentCalls['grep']['request']) {
  const { limit, after } = request;
  const commit = await view.resolve(request.rev);
  const matches: GrepMatch[] = [];
  const skipped: PathField[] = [];
  const room = new PageRoom();
  const more = await withinBounds(view, 'the search', async (git): Promise<SearchPosition | undefined> => {
    let began: number | undefined;
    for await (const batch of inBatches(filesIn(view, git, commit, request.path, after[0]), after)) {
      const first = batch[0] as File;
      began ??= performance.now();
      if (room.isFull || performance.now() - began > PAGE_MS) return [first.index, 0];
      const fromLine = first.index === after[0] ? after[1] : 0;
      const lines = await search(view, git, request, batch, fromLine, limit - matches.length + 1);
      for (const { index, path, oid, size } of batch) {
        if (size > MAX_TEXT_BYTES) skipped.push(room.take(pathField(path)));
        for (const line of lines.get(oid) ?? []) {
          if (matches.length === limit || room.isFull) return [index, line.line - 1];
          matches.push(room.take({ ...pathField(path), ...line }));
        }
      }
    }
    return undefined;
  });
  return { commit, matches, skipped: skipped.length > 0 ? skipped : undefined, more };
}

/** Yields the regular files at or below a path, beginning with the entry that has the index `start`. */
async function* filesIn(view: View, git: Git, commit: string, path: string, start: number): AsyncGenerator<File> {
  const { mode, oid } = await view.entry(commit, path);
  if (kindOf(mode) === 'file') yield { index: 0, path, oid, size: (await view.sizes([oid])).get(oid) ?? 0 };
  if (kindOf(mode) !== 'folder') return;
  const reader = new ByteReader(streamGit(git(['ls-tree', '-r', '-z', '--long', oid])));
  try {
    for (let index = 0, row = await reader.until('\0'); row !== ''; index++, row = await reader.until('\0')) {
      if (view.slices.due) await view.slices.pause();
      if (index < start) continue;
      const entry = parseTreeRow(row, path);
      if (kindOf(entry.mode) === 'file') yield { index, path: entry.path, oid: entry.oid, size: Number(entry.size) };
    }
  } finally {
    await reader.close();
  }
}

/** A file that an earlier page has begun is a batch by itself, since a copy of it must be searched from its start. */
async function* inBatches(files: AsyncIterable<File>, [begun, line]: SearchPosition): AsyncGenerator<File[]> {
  const batch: File[] = [];
  let bytes = 0;
  for await (const file of files) {
    batch.push(file);
    if (file.size <= MAX_TEXT_BYTES) bytes += file.size;
    if (batch.length < BATCH.files && bytes < BATCH.bytes && !(file.index === begun && line > 0)) continue;
    yield batch.splice(0);
    bytes = 0;
  }
  if (batch.length > 0) yield batch;
}

/** Returns the first `most` matching lines after the line `fromLine`, by blob. */
async function search(
  { slices }: View,
  git: Git,
  { q, regex, ignoreCase }: Search,
  files: File[],
  fromLine: number,
  most: number,
): Promise<Map<string, Line[]>> {
  const found = new Map(
    files.filter(({ size }) => size <= MAX_TEXT_BYTES).map(({ oid }): [string, Line[]] => [oid, []]),
  );
  if (found.size === 0) return found;
  const options = ['-I', '-n', '-z', '--threads=1', regex ? '-E' : '-F', ...(ignoreCase ? ['-i'] : [])];
  const command = git(['grep', ...options, '-e', q, ...found.keys(), '--']);
  // In this locale a dot stands for a whole character, and letters beyond ASCII have cases.
  if (regex || ignoreCase) command.env = { ...command.env, LC_ALL: 'C.UTF-8' };
  await reading(streamAnswer(command), async (reader) => {
    for (let count = 0; count < most; ) {
      const oid = await reader.until('\0');
      if (oid === '') return;
      const line = Number(await reader.until('\0'));
      const text = await reader.until('\n', KEPT_LINE_BYTES + 1);
      if (slices.due) await slices.pause();
      if (line <= fromLine) continue;
      const truncated = text.length > KEPT_LINE_BYTES || undefined;
      found.get(oid)?.push({ line, text: refToText(text.slice(0, KEPT_LINE_BYTES)), truncated });
      count++;
    }
  }).catch((error: unknown) => {
    const why = isGitRefusal(error) && /^fatal: -e option, '.*': (?!Memory)([^']*)\n$/s.exec(error.exit.stderr)?.[1];
    throw why ? new ComitiaError('invalid', `q is not a regular expression: ${why}`) : error;
  });
  return found;
}

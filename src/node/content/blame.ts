import type { BlameRange, CommitView } from '../../api/content.js';
import { reading } from '../../common/byte-reader.js';
import { summaryOf } from '../../git/commit-format.js';
import { pathError, pathField } from '../../git/path.js';
import { type GitCommand, streamGit } from '../../git/run.js';
import type { ContentCalls } from '../../rpc/content.js';
import { MAX_TEXT_BYTES, withinBounds } from './bounds.js';
import { PageRoom } from './page-room.js';
import { requireFile, startOf, type View } from './view.js';

/** Git takes a file for binary if it has a NUL this early. */
const SNIFFED_BYTES = 8000;
const ESCAPES: Record<string, string> = { a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', t: '\t', v: '\v' };

interface Found {
  commit: string;
  line: number;
  count: number;
  origin: BlameRange['origin'];
}

/** Says which commit has brought each line of a page. Git follows the file through renames. */
export async function blame(view: View, { rev, path, skip, limit }: ContentCalls['blame']['request']) {
  const commit = await view.resolve(rev);
  const { lines, isLast } = await readLines(view, commit, path, skip, limit);
  const args = ['blame', '--incremental', '--no-textconv', `-L${skip + 1},+${lines.length}`, commit, '--'];
  const found =
    lines.length === 0
      ? []
      : await withinBounds(view, 'the blame', (git) => readRanges(view, { ...git(args), lastArgument: path }));
  const commits = new Map<string, Pick<CommitView, 'author'> & { summary: string }>();
  const ranges: BlameRange[] = [];
  const room = new PageRoom();
  for (const { count, ...range } of found.sort((a, b) => a.line - b.line)) {
    if (room.isFull) break;
    let about = commits.get(range.commit);
    if (!about) {
      const origin = await view.commit(range.commit);
      about = { author: origin.author, summary: summaryOf(origin) };
      commits.set(range.commit, about);
    }
    const start = range.line - 1 - skip;
    ranges.push(room.take({ ...range, ...about, lines: lines.slice(start, start + count) }));
  }
  return { commit, ranges, more: !isLast || ranges.length < found.length };
}

async function readLines(view: View, commit: string, path: string, skip: number, limit: number) {
  const { mode, oid } = await view.entry(commit, path);
  requireFile(path, mode);
  if (((await view.sizes([oid])).get(oid) ?? 0) > MAX_TEXT_BYTES)
    throw pathError('too_large', path, `is over the limit of ${MAX_TEXT_BYTES} bytes for a blame`);
  const { size, body } = await view.open(oid);
  const bytes = await startOf(body, size);
  if (bytes.subarray(0, SNIFFED_BYTES).includes(0)) throw pathError('invalid', path, 'is a binary file');
  const lines: string[] = [];
  let at = 0;
  for (let index = 0; at < size && lines.length < limit; index++) {
    const lineBreak = bytes.indexOf('\n', at);
    const end = lineBreak < 0 ? size : lineBreak;
    if (index >= skip) lines.push(bytes.toString('utf8', at, end));
    at = end + 1;
    if (view.slices.due) await view.slices.pause();
  }
  return { lines, isLast: at >= size };
}

/** Each range begins with a line of four fields, and ends with the line `filename`. */
function readRanges({ slices }: View, command: GitCommand): Promise<Found[]> {
  return reading(streamGit(command), async (reader) => {
    const found: Found[] = [];
    for (let header = await reader.until('\n'); header !== ''; header = await reader.until('\n')) {
      const [commit = '', originLine, line, count] = header.split(' ');
      let last = header;
      while (last !== '' && !last.startsWith('filename ')) last = await reader.until('\n');
      const origin = { ...pathField(unquote(last.slice('filename '.length))), line: Number(originLine) };
      found.push({ commit, line: Number(line), count: Number(count), origin });
      if (slices.due) await slices.pause();
    }
    return found;
  });
}

/** Git writes an unusual path as a string of the C language. */
function unquote(path: string): string {
  if (!path.startsWith('"')) return path;
  return path
    .slice(1, -1)
    .replace(/\\([0-7]{3}|.)/g, (_, code: string) =>
      code.length === 3 ? String.fromCharCode(Number.parseInt(code, 8)) : (ESCAPES[code] ?? code),
    );
}

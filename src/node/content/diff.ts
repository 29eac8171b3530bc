import type { FileDiff, FileSide } from '../../api/content.js';
import { type ByteReader, reading } from '../../common/byte-reader.js';
import type { Slices } from '../../common/slices.js';
import { emptyTree } from '../../git/object-formats.js';
import { isZeroOid } from '../../git/object-id.js';
import { pathField } from '../../git/path.js';
import { refToText } from '../../git/ref-name.js';
import { streamGit } from '../../git/run.js';
import type { ContentCalls, Span } from '../../rpc/content.js';
import { PageRoom } from './page-room.js';
import { limitedTo } from './pathspec.js';
import { unrelated, type View } from './view.js';

const FILE_PATCH_BYTES = 256 * 1024;
const PATCH_START = 'diff --git ';
const STATUS: Record<string, FileDiff['status']> = { A: 'added', D: 'deleted', R: 'renamed', T: 'type_changed' };

/** Runs `git diff` on two commits. Without `from`, it compares a commit with its first parent. */
export async function compare(view: View, span: Span, options: string[]) {
  const [to, given] = await Promise.all([view.resolve(span.rev), span.from && view.resolveFrom(span.from)]);
  const start = given && span.mergeBase ? (await view.mergeBases(given, to))[0] : given;
  if (given && !start) throw unrelated(span.from ?? '', span.rev);
  const from = start || ((await view.commit(to)).parents[0] ?? null);
  const only = limitedTo(span.path);
  const args = ['diff', '--no-ext-diff', '--no-textconv', '--find-renames', '--patch', ...options];
  args.push(from ?? emptyTree(view.format), to, ...only.args);
  return { from, to, output: streamGit(view.git(args), only.input) };
}

/** Git prints a record for every file, then every file's counts, then the patches. */
export async function listDiff(view: View, request: ContentCalls['diff']['request']) {
  const { skip, limit } = request;
  const { slices } = view;
  const { from, to, output } = await compare(view, request, ['--raw', '--no-abbrev', '--numstat', '-z']);
  return reading(output, async (reader) => {
    const files: FileDiff[] = [];
    const room = new PageRoom();
    let total = 0;
    let patchesBefore = 0;
    let field = await reader.until('\0');
    for (; field.startsWith(':'); field = await reader.until('\0'), total++) {
      const file = await readRecord(field, reader);
      if (total < skip) patchesBefore += patchCountOf(file);
      else if (files.length < limit && !room.isFull) files.push(room.take(file));
      if (slices.due) await slices.pause();
    }
    for (let index = 0; index < total; index++, field = await reader.until('\0')) {
      const [, added, deleted, path] = /^(\S+)\t(\S+)\t(.*)$/s.exec(field) ?? [];
      // The two paths of a rename follow as fields of their own.
      if (path === '') for (const _ of ['old', 'new']) await reader.until('\0');
      const counts = { binary: added === '-', additions: Number(added) || 0, deletions: Number(deleted) || 0 };
      Object.assign(files[index - skip] ?? {}, counts);
      if (slices.due) await slices.pause();
    }
    const shown = await readPatches(reader, patchesBefore, files, slices);
    return { commit: to, from, to, files: files.slice(0, shown), more: skip + shown < total };
  });
}

async function readRecord(field: string, reader: ByteReader): Promise<FileDiff> {
  const [oldMode = '', newMode = '', oldOid = '', newOid = '', letters = ''] = field.slice(1).split(' ');
  const status = STATUS[letters.charAt(0)] ?? 'modified';
  const oldPath = await reader.until('\0');
  const newPath = status === 'renamed' ? await reader.until('\0') : oldPath;
  const side = (path: string, mode: string, oid: string): FileSide | undefined =>
    isZeroOid(oid) ? undefined : { ...pathField(path), mode, oid };
  const sides = { old: side(oldPath, oldMode, oldOid), new: side(newPath, newMode, newOid) };
  return { ...pathField(newPath), status, ...sides, binary: false, additions: 0, deletions: 0 };
}

/** Git shows a change of type as a deletion and an addition. */
function patchCountOf({ status }: FileDiff): number {
  return status === 'type_changed' ? 2 : 1;
}

/** Attaches each file's patch until the page is full, and returns how many files fit on the page. */
async function readPatches(reader: ByteReader, skipped: number, files: FileDiff[], slices: Slices): Promise<number> {
  // Every line of a file's content has a prefix, so no such line can be mistaken for the start of a patch.
  const next = (keep: number): Promise<string> => reader.until(`\n${PATCH_START}`, keep);
  await reader.until(PATCH_START);
  for (let count = 0; count < skipped; count++) {
    await next(0);
    if (slices.due) await slices.pause();
  }
  const room = new PageRoom();
  for (const [index, file] of files.entries()) {
    if (room.isFull) return index;
    room.take(file);
    let patch = '';
    for (let count = patchCountOf(file); count > 0; count--) {
      const rest = await next(FILE_PATCH_BYTES);
      patch += PATCH_START + (rest.endsWith('\n') ? rest : `${rest}\n`);
    }
    if (patch.length > FILE_PATCH_BYTES) continue;
    file.patch = room.take(refToText(patch));
  }
  return files.length;
}

/** Checks the changes to files that a commit or a merge's resolutions ask for. */

import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { checkNewPath, checkPath, pathError } from '../../git/path.js';
import { foldersOf } from '../../git/ref-name.js';
import type { ResolvingEdit } from '../../rpc/content.js';

export const MAX_FILES = 100_000;
const MAX_TARGET_BYTES = 4095;

/** A change to one path. An edit without `content`, `moveFrom` or `take` deletes the path. */
export interface FileEdit extends Omit<ResolvingEdit, 'size'> {
  /** The file's bytes, in chunks. */
  content?: Buffer[];
}

export function tooManyFiles(): ComitiaError {
  return new ComitiaError('too_large', `the commit is over the limit of ${MAX_FILES} files`);
}

/** Separates the edits, which go into the request to a node, from the contents, which follow it. */
export async function splitEdits(files: FileEdit[]): Promise<{ edits: ResolvingEdit[]; contents: Buffer[] }> {
  const contents: Buffer[] = [];
  const edits = await new Slices().map(files, ({ content, ...edit }) => {
    for (const chunk of content ?? []) contents.push(chunk);
    return { ...edit, size: content && sizeOf(content) };
  });
  return { edits, contents };
}

function sizeOf(chunks: Buffer[]): number {
  return chunks.reduce((sum, chunk) => sum + chunk.length, 0);
}

function isLinkTarget(chunks: Buffer[]): boolean {
  const size = sizeOf(chunks);
  return size > 0 && size <= MAX_TARGET_BYTES && !chunks.some((chunk) => chunk.includes(0));
}

/** Throws if the edits are invalid or conflict with each other. Edits that pass give the same commit in any order. */
export async function checkFiles(files: FileEdit[], { areResolutions = false } = {}): Promise<void> {
  if (files.length > MAX_FILES) throw tooManyFiles();
  const slices = new Slices();
  const [written, deleted] = [new Set<string>(), new Set<string>()];
  const moved = new Set<string>();
  const note = (paths: Set<string>, path: string): void => {
    // A resolution is the whole answer to its path's conflict.
    if (areResolutions ? written.has(path) || deleted.has(path) : paths.has(path))
      throw pathError('invalid', path, 'is given twice');
    paths.add(path);
  };
  await slices.forEach(files, ({ path, content, mode, moveFrom }) => {
    const isSymlink = mode === '120000';
    const isWrite = content !== undefined || moveFrom !== undefined;
    if (isWrite) checkNewPath(path, isSymlink);
    else checkPath(path);
    note(isWrite ? written : deleted, path);
    if (moveFrom !== undefined) {
      checkPath(moveFrom);
      note(deleted, moveFrom);
      if (!content && !areResolutions) moved.add(path);
    }
    if (isSymlink && content && !isLinkTarget(content))
      throw pathError(
        'invalid',
        path,
        `is a symbolic link, whose target is 1 to ${MAX_TARGET_BYTES} bytes without NUL`,
      );
  });
  // A folder and a file in it can each have a conflict.
  for (const paths of areResolutions ? [written] : [written, deleted]) {
    const what = paths === written ? 'writes as a file' : 'deletes';
    await slices.forEach(paths, (path) => {
      for (const folder of foldersOf(path))
        if (paths.has(folder) && !(paths === written && moved.has(folder)))
          throw pathError('invalid', path, `is inside one that the commit ${what}`);
    });
  }
}

/** A path in a tree is bytes. Like a ref name, it is held as a latin1 string. */

import { isUtf8 } from 'node:buffer';
import type { PathField } from '../api/content.js';
import { ComitiaError, type ErrorCode } from '../common/errors.js';
import { refToText } from './ref-name.js';

const MAX_PATH_BYTES = 4096;
/** No common file system could check out a longer name. */
const MAX_SEGMENT_BYTES = 255;
const MAX_SEGMENTS = 256;

/** A path as a JSON field: text if it is valid UTF-8, and otherwise base64. */
export function pathField(path: string): PathField {
  const bytes = Buffer.from(path, 'latin1');
  return isUtf8(bytes) ? { path: bytes.toString() } : { pathBase64: bytes.toString('base64') };
}

export function pathError(
  code: ErrorCode,
  path: string,
  what: string,
  reason: 'path' | 'path_clash' = 'path',
): ComitiaError {
  const shown = JSON.stringify(refToText(path.slice(0, 200)));
  return new ComitiaError(code, `the path ${shown} ${what}`, { reason, ...pathField(path.slice(0, MAX_PATH_BYTES)) });
}

/** Throws unless a tree could hold the path. */
export function checkPath(path: string): void {
  if (path.length > MAX_PATH_BYTES) throw pathError('too_large', path, `is over the limit of ${MAX_PATH_BYTES} bytes`);
  if (path.includes('\0')) throw pathError('invalid', path, 'holds a NUL');
  if (/(^|\/)\.{0,2}(\/|$)/.test(path)) throw pathError('invalid', path, 'has a segment that is empty, . or ..');
}

/** Throws unless a commit may put a file there: Git's fsck must accept it, and a checkout must be possible. */
export function checkNewPath(path: string, isSymlink: boolean): void {
  checkPath(path);
  const segments = path.split('/');
  if (segments.length > MAX_SEGMENTS)
    throw pathError('too_large', path, `is over the limit of ${MAX_SEGMENTS} segments`);
  for (const [index, segment] of segments.entries()) {
    if (segment.length > MAX_SEGMENT_BYTES)
      throw pathError('too_large', path, `has a segment over the limit of ${MAX_SEGMENT_BYTES} bytes`);
    if (isDotGit(segment)) throw pathError('invalid', path, 'has a segment that a file system may take for .git');
    const isFolder = index < segments.length - 1;
    if ((isFolder || isSymlink) && isGitmodules(segment))
      throw pathError('invalid', path, 'makes .gitmodules something other than a regular file');
    if (isFolder && isGitattributes(segment)) throw pathError('invalid', path, 'makes .gitattributes a folder');
  }
}

/** Code points that HFS+ leaves out when it compares names, in UTF-8. */
const HFS_IGNORED = /\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf/g;

/** Git stops comparing at the first byte that is not part of a character. */
function startsWithCharacter(bytes: string): boolean {
  if (/^\xef\xbf[\xbe\xbf]/.test(bytes)) return false;
  return bytes !== '' && [1, 2, 3, 4].some((length) => isUtf8(Buffer.from(bytes.slice(0, length), 'latin1')));
}

/** Recognizes `.NAME` as HFS+ would, and as NTFS would: by a short name, or before dots, blanks or a stream's name. */
function disguisesOf(name: string, shortNames: string[]): (segment: string) => boolean {
  const onNtfs = new RegExp(`(^|\\\\)(\\.${name}|${shortNames.join('|')})[. ]*($|[:\\\\])`, 'i');
  return (segment) => {
    if (onNtfs.test(segment)) return true;
    const seen = segment.replace(HFS_IGNORED, '');
    return seen.toLowerCase().startsWith(`.${name}`) && !startsWithCharacter(seen.slice(name.length + 1));
  };
}

/** NTFS numbers the first four short names, and then falls back to a part of a hash and a longer number. */
function shortNamesOf(name: string, hashed: string): string[] {
  const fallbacks = Array.from({ length: 7 }, (_, kept) => `${hashed.slice(0, kept)}~[1-9]\\d{${6 - kept}}`);
  return [`${name.slice(0, 6)}~[1-4]`, ...fallbacks];
}

const isDotGit = disguisesOf('git', ['git~1']);
const isGitmodules = disguisesOf('gitmodules', shortNamesOf('gitmodules', 'gi7eba'));
const isGitattributes = disguisesOf('gitattributes', shortNamesOf('gitattributes', 'gi7d29'));

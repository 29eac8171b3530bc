/** Reads files, within bounds. */

import type { TreeEntry, TreePage } from '../../src/api/content.js';
import { ApiError } from '../api.js';
import type { Context } from './context.js';
import { type Path, parentOf, pathField, pathOf, pathToText } from './paths.js';

export const MAX_TEXT_BYTES = 2 * 2 ** 20;
const MAX_POINTER_BYTES = 1024;
const POINTER = /^version https:\/\/git-lfs\.github\.com\/spec\/v1\n(?:ext-.*\n)*oid sha256:[0-9a-f]{64}\nsize (\d+)\n/;
/** Git, too, takes a file for binary if it has a NUL among this many bytes. */
const SNIFFED_BYTES = 8000;
const ENTRIES = 10_000;

export type Bytes = Uint8Array<ArrayBuffer>;

/** A file in a commit. For an LFS file, `size` and `bytes` are those of the content, and not of the pointer. */
export interface RepositoryFile {
  commit: string;
  path: Path;
  size: number;
  lfs: boolean;
  /** Absent if the file is over the limit. */
  bytes?: Bytes;
}

/** Finds a path in the listing of its folder, which gives its type and size without any of its content. */
export async function findEntry(context: Context, path: Path): Promise<{ commit: string; entry: TreeEntry }> {
  const query = { rev: context.rev, ...pathField(parentOf(path)), limit: ENTRIES };
  let cursor: string | undefined;
  do {
    const { commit, entries, next } = await context.get<TreePage>('tree', { ...query, cursor });
    const entry = entries.find((each) => pathOf(each) === path);
    if (entry) return { commit, entry };
    cursor = next;
  } while (cursor);
  throw new ApiError({ code: 'not_found', message: `there is no ${pathToText(path)} at this revision` });
}

/** Reads a file of up to `limit` bytes. Of a larger file, nothing is asked for if `size` is given. */
export async function readFile(
  context: Context,
  { commit, path, size }: { commit: string; path: Path; size?: number },
  limit: number,
): Promise<RepositoryFile> {
  const file = { commit, path, lfs: false };
  if (size !== undefined && size > limit) return { ...file, size };
  const blob = { ...file, ...(await download(context, file, limit)) };
  const [, pointed] = (blob.size < MAX_POINTER_BYTES && POINTER.exec(new TextDecoder().decode(blob.bytes))) || [];
  if (pointed === undefined) return blob;
  const object = { ...file, lfs: true, size: Number(pointed) };
  return object.size > limit ? object : { ...object, ...(await download(context, object, limit)) };
}

/** Breaks off as soon as the header or the body shows that the file is over the limit. */
async function download(
  context: Context,
  file: Pick<RepositoryFile, 'commit' | 'path' | 'lfs'>,
  limit: number,
): Promise<{ size: number; bytes?: Bytes }> {
  const { headers, body } = await context.open(file, context.signal);
  const reader = body?.getReader();
  const announced = Number(headers.get('content-length'));
  const chunks: Bytes[] = [];
  let size = 0;
  while (Math.max(size, announced) <= limit) {
    const chunk = (await reader?.read())?.value;
    if (!chunk) return { size, bytes: new Uint8Array(await new Blob(chunks).arrayBuffer()) };
    chunks.push(chunk);
    size += chunk.length;
  }
  await reader?.cancel();
  return { size: Math.max(size, announced) };
}

/** Undefined for a binary file. Bytes that are not UTF-8 become U+FFFD. */
export function decode(bytes: Bytes): { text: string; isUtf8: boolean } | undefined {
  if (bytes.subarray(0, SNIFFED_BYTES).includes(0)) return undefined;
  try {
    return { text: new TextDecoder('utf-8', { fatal: true }).decode(bytes), isUtf8: true };
  } catch {
    return { text: new TextDecoder().decode(bytes), isUtf8: false };
  }
}

import type { Entry } from '../../git/object-formats.js';

/** Parses a row of `git ls-tree -z --long`, which listed the folder at the path `folder`. Only a blob has a size. */
export function parseTreeRow(row: string, folder: string): Entry & { path: string; size: number | undefined } {
  const tab = row.indexOf('\t');
  const [mode = '', , oid = '', size] = row.slice(0, tab).split(/ +/);
  const path = (folder && `${folder}/`) + row.slice(tab + 1);
  return { mode, oid, path, size: size === '-' ? undefined : Number(size) };
}

/** The lines of one file's patch. */

import { type Child, h } from '../../dom.js';
import { number } from '../../format.js';
import type { Context } from '../context.js';
import { languagesOf } from '../languages.js';
import type { Path } from '../paths.js';
import { highlight, inBlocks, lineText, MAX_LINES, printable, splitLines } from './lines.js';
import { note } from './notes.js';

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;

/** Each side of a hunk is highlighted by itself, since the two together are not a program. */
type Sides = { old: Element[]; new: Element[] };

function row(kind: string, old: number | undefined, now: number | undefined, text: Element): Element {
  const gutter = (line: number | undefined): Element => h('span.gutter', { 'data-number': line });
  return h(`div.row.${kind}`, {}, gutter(old), gutter(now), text);
}

export function patchLines(context: Context, path: Path, patch: string): Child {
  const lines = splitLines(patch);
  const rows: Element[] = [];
  const hunks: Sides[] = [];
  let sides: Sides | undefined;
  let [old, now] = [0, 0];
  for (const line of lines.slice(0, MAX_LINES)) {
    const header = HUNK.exec(line);
    // A change of type has two patches, and so a second header.
    if (line.startsWith('diff ')) sides = undefined;
    if (header) {
      [old, now] = [Number(header[1]), Number(header[2])];
      sides = { old: [], new: [] };
      hunks.push(sides);
    }
    if (!sides) continue;
    if (header || line.startsWith('\\')) {
      rows.push(row(header ? 'hunk' : 'remark', undefined, undefined, h('code.text', {}, printable(line))));
      continue;
    }
    const text = lineText(line.slice(1));
    if (line.startsWith('+')) rows.push(row('added', undefined, now++, text));
    else if (line.startsWith('-')) rows.push(row('deleted', old++, undefined, text));
    else rows.push(row('same', old++, now++, text));
    sides[line.startsWith('-') ? 'old' : 'new'].push(text);
  }
  const languages = languagesOf(path);
  for (const hunk of hunks) for (const side of [hunk.old, hunk.new]) highlight(context, side, languages);
  return [
    lines.length > MAX_LINES && note(`Only the first ${number(MAX_LINES)} lines of this change are shown.`),
    h('div.lines.wraps.patch', {}, inBlocks(rows)),
  ];
}

/** Numbered lines of code. */

import { type Child, fill, h } from '../../dom.js';
import { withFewMarks } from '../../format.js';
import type { Context } from '../context.js';
import { markLines, replaceLocation, selectedLines } from '../position.js';
import { inWorker } from '../worker/client.js';

export const MAX_LINES = 20_000;
const MAX_LINE_LENGTH = 5000;
const MAX_HIGHLIGHTED = 512 * 1024;
/** The browser lays a block of rows out only when it comes near the screen. */
const BLOCK_ROWS = 200;
const BLOCK_CHARACTERS = 20_000;
const PAINTED_AT_ONCE = 1000;

/** Control characters other than the tab, and the characters that hide or reorder code. */
const INVISIBLE = /(?!\t)[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

export function splitLines(text: string): string[] {
  return text === '' ? [] : text.replace(/\n$/, '').split('\n');
}

/** A line as it is shown: with its invisible characters spelled out, and cut short if it is very long. */
export function printable(line: string): string {
  const spelled = line
    .replace(/\r$/, '')
    .slice(0, MAX_LINE_LENGTH + 1)
    .replace(INVISIBLE, (character) => `‹U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}›`);
  const start = withFewMarks(spelled.slice(0, MAX_LINE_LENGTH));
  return spelled.length > MAX_LINE_LENGTH ? `${start} ‹the line is cut here›` : start;
}

/** The element for a line's text. Its line break keeps an empty line in a copied selection. */
export function lineText(line: string): Element {
  return h('code.text', {}, `${printable(line)}\n`);
}

/** A row whose number links to the line. The style sheet draws the number, so that a selection leaves it out. */
export function numberedRow(base: string, line: number, text: Element): Element {
  const attributes = { href: `${base}&lines=${line}`, 'data-number': line, 'aria-label': `Line ${line}`, tabindex: -1 };
  return h('div.row', { 'data-line': line }, h('a.gutter', attributes), text);
}

export function inBlocks(rows: Element[]): Element[] {
  const groups: Element[][] = [];
  let characters = 0;
  for (const row of rows) {
    const last = groups.at(-1);
    if (last && last.length < BLOCK_ROWS && characters < BLOCK_CHARACTERS) {
      last.push(row);
    } else {
      groups.push([row]);
      characters = 0;
    }
    characters += row.textContent.length;
  }
  return groups.map((group) => {
    const block = h('div.block', {}, group) as HTMLElement;
    block.style.setProperty('--rows', String(group.length));
    return block;
  });
}

/** A click on a line's number puts the line in the URL, and a click with Shift puts a range there. */
export function selectable(listing: Element, base: string): Element {
  listing.addEventListener('click', (event) => {
    const { target, shiftKey, ctrlKey, metaKey } = event as MouseEvent;
    const line = target instanceof HTMLAnchorElement && Number(target.dataset.number);
    if (!line || ctrlKey || metaKey) return;
    event.preventDefault();
    const [from = line] = (shiftKey && selectedLines()) || [];
    replaceLocation(`${base}&lines=${from === line ? line : `${Math.min(from, line)}-${Math.max(from, line)}`}`);
    markLines();
  });
  return listing;
}

/** Colours consecutive lines, in the background. They stay plain if they are too many, or the language is unknown. */
export function highlight({ signal }: Context, texts: Element[], languages: string[]): void {
  const lines = texts.map(({ textContent }) => textContent.slice(0, -1));
  const length = lines.reduce((sum, line) => sum + line.length, 0);
  if (length === 0 || length > MAX_HIGHLIGHTED) return;
  void inWorker('highlight', { lines, languages }, signal).then(async (tokens = []) => {
    for (const [index, text] of texts.slice(0, tokens.length).entries()) {
      if (index % PAINTED_AT_ONCE === PAINTED_AT_ONCE - 1) await new Promise((resolve) => setTimeout(resolve));
      if (signal.aborted) return;
      const spans = tokens[index]?.map(([part, name]): Child => (name ? h('span', { class: name }, part) : part));
      fill(text, spans, '\n');
    }
  });
}

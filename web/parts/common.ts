import { type Query, searchOf } from '../api.js';
import { type Child, h } from '../dom.js';
import { visible } from '../format.js';
import type { Place } from '../place.js';

export type Tone = 'good' | 'warn' | 'bad' | 'plain';

export function link(path: string, query: Query, ...children: Child[]): Element {
  return h('a', { href: `#/${path}${searchOf(query)}` }, children);
}

export function pill(tone: Tone, text: string, title?: string): Element {
  return h(`span.pill.${tone}`, { title }, text);
}

/**
 * Shows text of which a user chose some part, with its invisible characters escaped. Each word and each part of a path
 * that is not ASCII is isolated, because right-to-left letters would swap places with their neighbours.
 */
export function prose(text: string): Child {
  const isAscii = (part: string): boolean => !/[^ -~]/.test(part);
  const escaped = visible(text);
  if (isAscii(escaped)) return escaped;
  return escaped.split(/([ /,:])/).map((part) => (isAscii(part) ? part : h('bdi', {}, part)));
}

export function code(text: string): Element {
  return h('code', {}, prose(text));
}

/** Text with a button that copies it. */
export function copyable(text: string): Element {
  const button = h('button', { type: 'button', name: 'copy', 'aria-live': 'polite' }, 'Copy');
  return h('div.copyable', {}, h('code', {}, text), button);
}

export function heading(title: Child, aside: Child): Element {
  return h('div.heading', {}, h('h1', {}, title), h('p.muted', {}, aside));
}

export function digest(value: string | null, length = 10): Child {
  return value ? h('code.muted', { title: value }, value.slice(0, length)) : '–';
}

export function card(title: string, aside: Child, ...body: Child[]): Element {
  return h(
    'section.card',
    { 'aria-label': title },
    h('header', {}, h('h2', {}, title), h('div.aside', {}, aside)),
    body,
  );
}

/** A `minor` column is left out on a narrow screen. */
export type Column = string | [heading: string, ...kinds: ('number' | 'minor' | 'whole' | 'narrow')[]];

export function table(columns: Column[], rows: Child[][], empty: string): Element {
  if (rows.length === 0) return h('p.empty', {}, empty);
  const parts = columns.map((column) => [column].flat());
  const kind = (column: number): string => ['', ...(parts[column]?.slice(1) ?? [])].join('.');
  const head = parts.map(([heading], column) => h(`th${kind(column)}`, {}, heading));
  const body = rows.map((row) =>
    h(
      'tr',
      {},
      row.map((cell, column) => h(`td${kind(column)}`, {}, cell)),
    ),
  );
  return h('div.scrolls', {}, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)));
}

export function facts(entries: Record<string, Child>): Element {
  return h(
    'dl.facts',
    {},
    Object.entries(entries).map(([term, value]) => h('div', {}, h('dt', {}, term), h('dd', {}, value))),
  );
}

/** A search box whose text becomes the query parameter `name` of the page's location. */
export function searchBox(name: string, label: string, { query }: Place): Element {
  return h('input', {
    type: 'search',
    name,
    value: query[name],
    placeholder: label,
    'aria-label': label,
    spellcheck: 'false',
    autocomplete: 'off',
  });
}

export function pager(
  { path, query }: Place,
  name: string,
  next: string | number | undefined,
  words: [first: string, next: string],
): Child {
  if (next === undefined && query[name] === undefined) return undefined;
  return h(
    'footer',
    {},
    query[name] !== undefined && link(path, { ...query, [name]: undefined }, words[0]),
    next !== undefined && link(path, { ...query, [name]: next }, words[1]),
  );
}

/** Where a view is scrolled to: where the reader left it, or else the lines or the heading that the URL names. */

import { currentPlace } from '../place.js';

const SAVE_MS = 200;

/** The location whose view is on the screen. While the next view is being read, scrolling is not recorded. */
let shownHash: string | undefined;
let timer: number | undefined;

/** The first and the last line of `12` or `12-20`. */
export function selectedLines(): [first: number, last: number] | undefined {
  const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(currentPlace().query.lines ?? '') ?? [];
  return first ? [Math.min(Number(first), Number(last)), Math.max(Number(first), Number(last))] : undefined;
}

/** Marks the lines that the URL names, and returns the first. */
export function markLines(): Element | null {
  const [first = 0, last = 0] = selectedLines() ?? [];
  for (const row of document.querySelectorAll('.row.selected')) row.classList.remove('selected');
  for (const row of first > 0 ? document.querySelectorAll('.row[data-line]') : []) {
    const line = Number(row.getAttribute('data-line'));
    if (line >= first && line <= last) row.classList.add('selected');
  }
  return document.querySelector('.row.selected');
}

function findAnchor(): Element | undefined {
  const name = currentPlace().query.anchor?.replace(/^user-content-/, '');
  const anchors = name ? [...document.querySelectorAll('[data-anchor]')] : [];
  const named = (wanted?: string) => anchors.find((each) => each.getAttribute('data-anchor') === wanted);
  return named(name) ?? named(name?.toLowerCase());
}

export function showPosition(): void {
  shownHash = location.hash;
  const [line, anchor] = [markLines(), findAnchor()];
  if (typeof history.state?.scrollY === 'number') scrollTo(0, history.state.scrollY);
  else if (line) line.scrollIntoView({ block: 'center', inline: 'start' });
  else if (anchor) anchor.scrollIntoView();
  else scrollTo(0, 0);
  document.querySelector<HTMLElement>('[data-focus]')?.focus();
}

/** Changes the URL of the view that is shown, without reading or scrolling anything. */
export function replaceLocation(href: string): void {
  history.replaceState(null, '', href);
  shownHash = location.hash;
}

function save(): void {
  clearTimeout(timer);
  if (location.hash === shownHash && document.querySelector('.slot')) history.replaceState({ scrollY }, '');
}

addEventListener('scroll', () => {
  clearTimeout(timer);
  timer = setTimeout(save, SAVE_MS);
});
document.addEventListener('click', ({ target }) => {
  const link = target instanceof Element ? target.closest('a') : null;
  if (!link) return;
  if (link.hash !== location.hash) save();
  // A link to the present location raises no event of its own.
  else findAnchor()?.scrollIntoView();
});

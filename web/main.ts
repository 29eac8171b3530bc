import { hasCode, searchOf, session } from './api.js';
import { type Child, update } from './dom.js';
import { overviewPage } from './pages/overview.js';
import { repositoriesPage } from './pages/repositories.js';
import { repositoryPage } from './pages/repository.js';
import { transactionPage, transactionsPage } from './pages/transactions.js';
import type { Place } from './parts/common.js';
import { shell, signIn } from './shell.js';

const REFRESH_MS = 1000;
const TYPING_MS = 150;
const THEME_KEY = 'comitia-theme';

let timer: number | undefined;
/** Counts refreshes, so that a slow answer never replaces a newer page. */
let turn = 0;
let isPaused = false;
let shown: { path: string; page: Child; problem?: string } | undefined;

function currentPlace(): Place {
  const [, path = '', search] = /^#\/?([^?]*)(.*)/s.exec(location.hash) ?? [];
  return { path, id: path.split('/')[1] ?? '', query: Object.fromEntries(new URLSearchParams(search)) };
}

function pageAt(place: Place): Promise<Child> {
  const [section] = place.path.split('/');
  if (section === 'repos') return place.id ? repositoryPage(place) : repositoriesPage(place);
  if (section === 'transactions') return place.id ? transactionPage(place) : transactionsPage(place);
  return overviewPage(place);
}

/** `update` moves DOM nodes out of its argument, so a page that may be drawn again must be copied first. */
function copyOf(child: Child): Child {
  return Array.isArray(child) ? child.map(copyOf) : child instanceof Node ? child.cloneNode(true) : child;
}

function draw(): void {
  update(document.body, shell(currentPlace(), copyOf(shown?.page), shown?.problem, isPaused));
}

function refreshIn(ms: number): void {
  clearTimeout(timer);
  turn++;
  timer = setTimeout(refresh, ms);
}

function signOut(why?: string): void {
  session.end();
  shown = undefined;
  isPaused = false;
  clearTimeout(timer);
  turn++;
  update(document.body, signIn(why));
  document.getElementById('token')?.focus();
}

async function refresh(): Promise<void> {
  if (session.token === null) return signOut();
  const mine = turn;
  const place = currentPlace();
  const { path } = place;
  try {
    const page = await pageAt(place);
    if (mine !== turn) return;
    if (shown?.path !== path) scrollTo(0, 0);
    shown = { path, page };
  } catch (error) {
    if (mine !== turn) return;
    if (hasCode(error, 'unauthenticated')) return signOut(error.message);
    shown = { path, page: shown?.path === path ? shown.page : undefined, problem: (error as Error).message };
  }
  draw();
  if (!isPaused && !document.hidden) refreshIn(REFRESH_MS);
}

function togglePause(): void {
  isPaused = !isPaused;
  if (isPaused) {
    clearTimeout(timer);
    turn++;
  } else {
    refreshIn(0);
  }
  draw();
}

/** Going back to the system's theme forgets the choice. */
function toggleTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const { dataset } = document.documentElement;
  const next = (dataset.theme || system) === 'dark' ? 'light' : 'dark';
  dataset.theme = next === system ? '' : next;
  localStorage.setItem(THEME_KEY, dataset.theme);
}

/**
 * Copies the text before a button. The clipboard works only on secure origins, so elsewhere the text is only selected.
 */
function copyBefore({ previousElementSibling: source }: Element): void {
  if (!source) return;
  getSelection()?.selectAllChildren(source);
  if (isSecureContext) void navigator.clipboard.writeText(source.textContent ?? '');
}

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.name === 'pause') togglePause();
  if (target.name === 'theme') toggleTheme();
  if (target.name === 'sign-out') signOut();
  if (target.name === 'copy') copyBefore(target);
});
document.addEventListener('submit', (event) => {
  event.preventDefault();
  session.begin(String(new FormData(event.target as HTMLFormElement).get('token')));
  refreshIn(0);
});
document.addEventListener('input', ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== 'search') return;
  const { path, query } = currentPlace();
  history.replaceState(null, '', `#/${path}${searchOf({ ...query, cursor: undefined, [target.name]: target.value })}`);
  refreshIn(TYPING_MS);
});
document.addEventListener('visibilitychange', () => {
  if (!document.hidden && !isPaused && session.token !== null) refreshIn(0);
});
addEventListener('hashchange', () => {
  const { query } = currentPlace();
  for (const box of document.querySelectorAll<HTMLInputElement>('[type=search]')) box.value = query[box.name] ?? '';
  refreshIn(0);
});

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? '';
refreshIn(0);

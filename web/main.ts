import type { SignInOptions } from '../src/api/issuers.js';
import { get, hasCode, searchOf, session, whoami } from './api.js';
import { type Child, fillSlot, update } from './dom.js';
import { logEntryPage } from './pages/log-entry.js';
import { overviewPage } from './pages/overview.js';
import { repositoriesPage } from './pages/repositories.js';
import { repositoryPage } from './pages/repository.js';
import { transactionPage, transactionsPage } from './pages/transactions.js';
import { currentPlace, isCode, type Place } from './place.js';
import { type Freshness, shell, signIn } from './shell.js';
import { comeBack, leaveFor, noteAccepted, takeIssuer } from './sign-in.js';

const REFRESH_MS = 1000;
/** The code browser only checks that the repository may still be read, and whether its branch has moved. */
const CODE_REFRESH_MS = 3000;
const WATCH_MS = 250;
/** The page is marked as stale when the coordinator has answered nothing for this long during a refresh. */
const SILENT_MS = 1250;
/** It is also marked when a refresh takes this long, although the coordinator is alive. */
const SLOW_MS = 4000;
const TYPING_MS = 150;
const COPIED_MS = 2000;
const THEME_KEY = 'comitia-theme';

let timer: number | undefined;
let watchdog: number | undefined;
/** Counts refreshes, so that a slow answer never replaces a newer page. */
let turn = 0;
let freshness: Freshness = { isPaused: false };
let issuers: string[] = [];
let shown: { hash: string; path: string; page: Child; updatedAt: number } | undefined;

/** A browser may not try again to load a module that has once failed to load. */
function loadCodeBrowser() {
  return import('./code/page.js').catch(() => {
    throw new Error('the code browser has not loaded, so reload the page');
  });
}

async function pageAt(place: Place): Promise<Child> {
  if (isCode(place)) return (await loadCodeBrowser()).codePage(place);
  const [section, id, part, generation = '', index = '0'] = place.path.split('/');
  if (section === 'transactions') return id ? transactionPage(place) : transactionsPage(place);
  if (section !== 'repos') return session.identity?.isClusterAdmin ? overviewPage(place) : repositoriesPage(place);
  if (part === 'log') return logEntryPage(place, generation, index);
  return id ? repositoryPage(place) : repositoriesPage(place);
}

/** `update` moves DOM nodes out of its argument, so a page that may be drawn again must be copied first. */
function copyOf(child: Child): Child {
  return Array.isArray(child) ? child.map(copyOf) : child instanceof Node ? child.cloneNode(true) : child;
}

function draw(): void {
  const place = currentPlace();
  const content = shown?.path === place.path ? { ...shown, page: copyOf(shown.page) } : undefined;
  update(document.body, shell(place, content, freshness));
  fillSlot();
  const title = document.querySelector('[data-title]')?.getAttribute('data-title');
  document.title = title ? `${title} · Comitia` : 'Comitia';
}

/** Cancels the next refresh, and disowns the refresh that is under way. */
function stopRefreshing(): void {
  clearTimeout(timer);
  clearInterval(watchdog);
  turn++;
}

function refreshIn(ms: number): void {
  stopRefreshing();
  timer = setTimeout(refresh, ms);
}

/** Tells a slow page from a coordinator that hangs, by also asking the coordinator something that takes no work. */
function watchRefresh(): void {
  let [waitedMs, silentMs, isAsking] = [0, 0, false];
  const ask = async (): Promise<void> => {
    isAsking = true;
    await (session.token === null ? get('/sign-in') : whoami());
    [silentMs, isAsking] = [0, false];
  };
  watchdog = setInterval(() => {
    waitedMs += WATCH_MS;
    silentMs += WATCH_MS;
    if (silentMs >= SILENT_MS || waitedMs >= SLOW_MS) {
      if (freshness.isWaiting) return;
      freshness.isWaiting = true;
      draw();
    } else if (!isAsking && silentMs > WATCH_MS) {
      // The refresh itself reports a failure.
      ask().catch(() => undefined);
    }
  }, WATCH_MS);
}

function signOut(why?: string): void {
  stopRefreshing();
  session.end();
  shown = undefined;
  freshness = { isPaused: false };
  takeIssuer();
  document.title = 'Comitia';
  document.body.removeAttribute('aria-busy');
  update(document.body, signIn(why, issuers));
  document.querySelector<HTMLInputElement>('#token')?.select();
  // A token can be typed whether or not the list arrives.
  offerIssuers(why).catch(() => undefined);
}

async function offerIssuers(why: string | undefined): Promise<void> {
  const mine = turn;
  issuers = (await get<SignInOptions>('/sign-in')).issuers.map(({ name }) => name);
  if (mine === turn) update(document.body, signIn(why, issuers));
}

/** An issuer that still knows the user sends the browser straight back with a new JWT. */
function renewOrSignOut(why: string): void {
  const issuer = takeIssuer();
  stopRefreshing();
  session.end();
  if (issuer) leaveFor(issuer, true).catch(() => signOut(why));
  else signOut(why);
}

/** Checks the token each time, so that its revocation also ends a page that is cached or paused. */
async function refresh(): Promise<void> {
  const [{ hash }, place] = [location, currentPlace()];
  const isVisitor = session.token === null;
  if (isVisitor && !isCode(place)) return signOut();
  const mine = turn;
  if (shown && shown.hash !== hash) document.body.setAttribute('aria-busy', 'true');
  let problem: string | undefined;
  watchRefresh();
  try {
    const identity = isVisitor ? undefined : await whoami();
    if (mine !== turn) return;
    session.identity = identity;
    noteAccepted();
    if (!freshness.isPaused || shown?.hash !== hash) {
      const page = await pageAt(place);
      if (mine !== turn) return;
      if (shown?.path !== place.path) scrollTo(0, 0);
      shown = { hash, path: place.path, page, updatedAt: Date.now() };
    }
  } catch (error) {
    if (mine !== turn) return;
    if (hasCode(error, 'unauthenticated')) return isVisitor ? signOut() : renewOrSignOut(error.message);
    if (hasCode(error, 'forbidden') && error.body.reason === 'no_rule') return signOut(error.message);
    problem = (error as Error).message;
  }
  freshness = { isPaused: freshness.isPaused, problem };
  document.body.removeAttribute('aria-busy');
  draw();
  if (document.hidden) stopRefreshing();
  else refreshIn(isCode(place) ? CODE_REFRESH_MS : REFRESH_MS);
}

function togglePause(): void {
  freshness.isPaused = !freshness.isPaused;
  refreshIn(0);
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

/** Copies the text before a button. Unlike `navigator.clipboard`, `execCommand` also works on a page without TLS. */
function copyBefore(button: HTMLButtonElement): void {
  if (!button.previousElementSibling) return;
  getSelection()?.selectAllChildren(button.previousElementSibling);
  button.textContent = document.execCommand('copy') ? 'Copied' : 'Press Ctrl+C';
  button.toggleAttribute('data-held', true);
  setTimeout(() => {
    button.toggleAttribute('data-held', false);
    button.textContent = 'Copy';
  }, COPIED_MS);
}

document.addEventListener('click', ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.name === 'pause') togglePause();
  if (target.name === 'theme') toggleTheme();
  if (target.name === 'sign-out' || target.name === 'sign-in') signOut();
  if (target.name === 'issuer') leaveFor(target.value).catch((error: Error) => signOut(error.message));
  if (target.name === 'copy') copyBefore(target);
});
document.addEventListener('submit', (event) => {
  event.preventDefault();
  const form = event.target as HTMLFormElement;
  if (!form.matches('.sign-in')) return;
  session.begin(String(new FormData(form).get('token')));
  refreshIn(0);
});
document.addEventListener('input', ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.type !== 'search') return;
  const { path, query } = currentPlace();
  history.replaceState(null, '', `#/${path}${searchOf({ ...query, cursor: undefined, [target.name]: target.value })}`);
  refreshIn(TYPING_MS);
});
document.addEventListener('visibilitychange', () => {
  if (!document.hidden && !document.querySelector('form.sign-in')) refreshIn(0);
});
addEventListener('comitia-refresh', () => refreshIn(0));
addEventListener('hashchange', () => {
  const { query } = currentPlace();
  for (const box of document.querySelectorAll<HTMLInputElement>('[type=search]')) box.value = query[box.name] ?? '';
  refreshIn(0);
});

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? '';
comeBack().then(
  () => refreshIn(0),
  (error: Error) => (session.token === null ? signOut(error.message) : refreshIn(0)),
);

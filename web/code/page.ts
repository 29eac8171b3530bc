/** The code browser. A view is read once, and is then kept as it is for as long as the reader stays on it. */

import type { CommitPage } from '../../src/api/content.js';
import type { RepositoryInfo, RepositoryList, RepositoryView } from '../../src/api/types.js';
import { ApiError, get, hasCode, searchOf, session } from '../api.js';
import { type Child, h, slot } from '../dom.js';
import { repositorySize } from '../format.js';
import { repositoryPage } from '../pages/repository.js';
import { prose } from '../parts/common.js';
import { repositoryHeader, type Tab } from '../parts/repository-header.js';
import { currentPlace, type Place, requestRefresh } from '../place.js';
import { Context, type View, type ViewName } from './context.js';
import { problemCard } from './parts/notes.js';
import { showPosition } from './position.js';
import { asksForSource } from './preview.js';
import { shortName } from './revisions.js';
import { blameView } from './views/blame.js';
import { commitView } from './views/commit.js';
import { compareView } from './views/compare.js';
import { filesView } from './views/files.js';
import { historyView } from './views/history.js';
import { refsView } from './views/refs.js';
import { searchView } from './views/search.js';

const VIEWS: Record<ViewName, [Tab, (context: Context) => Promise<View>]> = {
  files: ['code', filesView],
  blame: ['code', blameView],
  history: ['history', historyView],
  commit: ['history', commitView],
  branches: ['branches', (context) => refsView(context, 'branches')],
  tags: ['tags', (context) => refsView(context, 'tags')],
  compare: ['compare', compareView],
  search: ['search', searchView],
};

/** The errors that asking again would repeat, until the repository changes. */
const FINAL = ['not_found', 'invalid', 'too_large'];

interface Loaded {
  content: Element;
  commit?: string;
  /** When the view is read again by itself: at the next refresh, or after the next write. */
  expires?: 'now' | 'on-write';
}

interface OpenView {
  key: string;
  serial: number;
  context: Context;
  loaded: Promise<Loaded>;
  close(): void;
  /** The generation at which the revision was last looked up. */
  generation: number;
  hasMoved: boolean;
}

let current: OpenView | undefined;
let serial = 0;

/** Pointing at other lines or another heading leaves the view as it is. */
function keyOf(place: Place): string {
  const { lines, anchor, source, ...query } = place.query;
  return JSON.stringify([session.serial, place.path, Object.entries(query).sort(), asksForSource(place)]);
}

function closeView(): void {
  current?.close();
  current = undefined;
}

async function load(context: Context, read: (context: Context) => Promise<View>): Promise<Loaded> {
  try {
    const { body, commit, isEmpty } = await read(context);
    return { content: h('div.view', {}, body), commit, expires: isEmpty ? 'on-write' : undefined };
  } catch (error) {
    const isFinal = error instanceof ApiError && FINAL.includes(error.body.code);
    return { content: problemCard(context, error as Error), expires: isFinal ? 'on-write' : 'now' };
  }
}

function openView(repo: RepositoryInfo, place: Place, read: (context: Context) => Promise<View>): OpenView {
  const key = keyOf(place);
  if (current?.key === key && current.context.repo.name === repo.name) return current;
  closeView();
  const leaving = new AbortController();
  const context = new Context(repo, place, leaving.signal);
  const close = (): void => leaving.abort();
  const { generation } = repo;
  current = { key, serial: ++serial, context, loaded: load(context, read), close, generation, hasMoved: false };
  return current;
}

/** Finds out whether a write has moved the revision that is shown. */
async function checkRevision(view: OpenView, commit: string, generation: number): Promise<void> {
  if (view.hasMoved || view.generation === generation) return;
  const { context } = view;
  const tip = await context.get<CommitPage>('commits', { rev: context.rev, limit: 1 }).catch((error: Error) => error);
  if (tip instanceof Error && !hasCode(tip, 'not_found')) return;
  view.hasMoved = tip instanceof Error || tip.commit !== commit;
  view.generation = generation;
}

/** The repository with its health, if it is within the token's scopes. The code is shown without it if need be. */
async function readListed({ id, name }: RepositoryInfo): Promise<RepositoryView | undefined> {
  if (!session.identity) return undefined;
  const list = await get<RepositoryList>('/repos', { prefix: name, limit: 1 }).catch(() => undefined);
  return list?.repos.find((each) => each.id === id);
}

/** `#/browse/NAME` leads to the repository's lasting URL, which has its ID. */
async function redirectByName(place: Place): Promise<Child> {
  const name = place.path.slice('browse/'.length).replace(/(\.git)?\/?$/, '');
  const { id } = await get<RepositoryInfo>(`/repos/${encodeURIComponent(name)}.git/basic-info`);
  const search = searchOf(place.query);
  if (currentPlace().path === place.path) location.replace(`#/repos/${id}${search && '/files'}${search}`);
  return undefined;
}

function movedNotice({ rev, repo }: Context): Child {
  const button = h('button', { type: 'button', name: 'newest' }, 'Show the newest');
  return h(
    'div.moved',
    { role: 'status' },
    h('span', {}, prose(`${shortName(rev ?? repo.defaultBranch)} has moved.`)),
    button,
  );
}

export async function codePage(place: Place): Promise<Child> {
  const [section, , name] = place.path.split('/');
  if (section === 'browse') return redirectByName(place);
  const repo = await get<RepositoryInfo>(`/repos/id:${encodeURIComponent(place.id)}/basic-info`).catch((error) => {
    if (!hasCode(error, 'not_found')) throw error;
  });
  // A deleted repository has no code to show, but it still has its replicas and its log.
  if (!repo) return repositoryPage(place);
  // An answer that comes after the reader has moved on must not close the newer view.
  if (keyOf(place) !== keyOf(currentPlace())) return undefined;
  const [tab, read] = VIEWS[name && Object.hasOwn(VIEWS, name) ? (name as ViewName) : 'files'];
  const view = openView(repo, place, read);
  const [{ content, commit, expires }, listed] = await Promise.all([view.loaded, readListed(repo)]);
  if (commit) await checkRevision(view, commit, repo.generation);
  const isOutdated = expires === 'on-write' && view.generation !== repo.generation;
  if (view === current && (expires === 'now' || isOutdated)) closeView();
  if (isOutdated) return codePage(place);
  return [
    repositoryHeader({ ...listed, ...repo }, tab, repositorySize(listed?.size), view.context.rev),
    slot(String(view.serial), content, showPosition),
    view.hasMoved && movedNotice(view.context),
  ];
}

addEventListener('hashchange', () => {
  if (current?.key === keyOf(currentPlace())) showPosition();
  else closeView();
});
document.addEventListener('click', ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || target.name !== 'newest') return;
  closeView();
  requestRefresh();
});

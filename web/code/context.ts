import type { RepositoryInfo } from '../../src/api/types.js';
import { get, open, type Query, searchOf } from '../api.js';
import { type Child, h } from '../dom.js';
import type { Place } from '../place.js';
import { type Path, pathField, pathOf } from './paths.js';

/** The API refuses a longer path. */
const MAX_PATH_BYTES = 4096;

export type ViewName = 'files' | 'history' | 'commit' | 'compare' | 'blame' | 'search' | 'branches' | 'tags';

/** What a view gives. `commit` is what the location's revision named, if the view shows that revision. */
export interface View {
  body: Child;
  commit?: string;
  /** The view has nothing to show yet, and is read again after the next write. */
  isEmpty?: boolean;
}

/** A location within a repository. Parameters that are undefined or empty are left out. */
export interface Target {
  rev?: string;
  path?: Path;
  [parameter: string]: string | undefined;
}

/** What a view is asked to show, and how it reads from the repository and links into it. */
export class Context {
  /** Undefined for the default branch. */
  readonly rev: string | undefined;
  #path: Path | undefined;

  constructor(
    readonly repo: RepositoryInfo,
    readonly place: Place,
    /** Aborts when the reader leaves the view. */
    readonly signal: AbortSignal,
  ) {
    this.rev = place.query.rev || undefined;
  }

  /** It throws if the location's path is malformed. */
  get path(): Path {
    this.#path ??= pathOf(this.place.query)
      .slice(0, MAX_PATH_BYTES + 1)
      .replace(/^\/|\/$/g, '');
    return this.#path;
  }

  get<Body>(route: string, query: Query): Promise<Body> {
    return get(`/repos/id:${this.repo.id}/${route}`, query, this.signal);
  }

  /** Starts to download a file, or with `lfs` the content that the file points to. */
  open({ commit, path, lfs }: { commit: string; path: Path; lfs?: boolean }, signal?: AbortSignal): Promise<Response> {
    const query = { rev: commit, ...pathField(path), lfs: lfs ? 'true' : undefined };
    return open(`/repos/id:${this.repo.id}/raw`, query, signal);
  }

  /** The link stays at this view's revision, unless the target has a `rev`. */
  href(view: ViewName, { path = '', ...rest }: Target = {}): string {
    const { rev, ...others } = { rev: this.rev, ...rest };
    const search = searchOf({ rev, ...pathField(path), ...others });
    const isRoot = view === 'files' && path === '' && Object.values(others).every((value) => !value);
    return `#/repos/${this.repo.id}${isRoot ? '' : `/${view}`}${search}`;
  }

  link(view: ViewName, target: Target, ...children: Child[]): Element {
    return h('a', { href: this.href(view, target) }, children);
  }
}

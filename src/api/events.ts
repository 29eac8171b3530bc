/** The JSON bodies of the feed. */

import type { LogEntryView, Page } from './types.js';

export interface FeedQuery {
  /** The start of the repositories' names. By default the feed has every repository in the caller's scopes. */
  prefix?: string;
  /** Where to start without a cursor. The default is `oldest`. */
  from?: 'oldest' | 'now';
}

export interface FeedEvent extends LogEntryView {
  /** The repository's name just after this write. If a rename takes it out of the caller's scopes, its former name. */
  repo: string;
  /** The name before a rename, if that name is in the caller's scopes. */
  previousName?: string;
  /** This `delete` stands in for the events that a purge erased before they were read. */
  purged?: true;
}

export interface FeedPage extends Page {
  events: FeedEvent[];
  /** The `cursor` from which to read what follows this page, now or later. */
  resume: string;
}

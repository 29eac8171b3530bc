/** The JSON bodies for webhooks, and of what they deliver. */

import type { LogEntryView, Page, WriteType } from './types.js';

/** The types of log entry that a webhook can receive. */
export const WEBHOOK_TYPES = [
  'push',
  'refs',
  'git',
  'mirror',
  'commit',
  'merge',
  'create',
  'rename',
  'head',
  'delete',
  'restore',
  'protect',
  'visibility',
  'placement',
  'recover',
  'accept-data-loss',
] as const satisfies WriteType[];

export type WebhookType = (typeof WEBHOOK_TYPES)[number];

export interface WebhookFilter {
  /** Only entries of these types are delivered. */
  types?: WebhookType[];
  /**
   * Globs of full ref names. An entry is delivered only if it updates a matching ref. An entry that updates no ref is
   * delivered if `types` has its type, or if any ref may have changed.
   */
  refs?: string[];
}

export interface NewWebhook extends WebhookFilter {
  url: string;
  /** Globs of repository names, and `id:ID`. */
  repos: string[];
  /** `whsec_` and a key in base64, or any other text, whose bytes are the key. By default one is generated. */
  secret?: string;
}

export interface WebhookView extends WebhookFilter {
  id: string;
  url: string;
  repos: string[];
  /** The token or identity whose limit it counts against. A cluster admin's webhook has none. */
  owner?: string;
  createdAt: string;
  /** How many entries wait to be delivered. */
  pending: number;
  /** The time of the oldest entry that is waiting. */
  pendingSince?: string;
  /** Why the last attempt to deliver a waiting entry failed. */
  failure?: string;
}

export interface CreatedWebhook extends WebhookView {
  /**
   * The key in the form that Standard Webhooks libraries take. It is shown only this once, and is absent if it was
   * given in that form.
   */
  secret?: string;
}

export interface WebhookList extends Page {
  webhooks: WebhookView[];
}

/** The body of a delivery. */
export interface WebhookEvent extends LogEntryView {
  /** The repository's name just after this write. If a rename takes it out of a tenant's webhook, its former name. */
  repo: string;
  /** The `id` of the cluster that sent the event. A cluster that is restored from a backup has a different ID. */
  clusterId: string;
}

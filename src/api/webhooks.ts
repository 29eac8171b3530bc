/** The JSON bodies for webhooks, and of what they deliver. */

import type { LogEntryView, Page } from './types.js';

export interface NewWebhook {
  url: string;
  /** Globs of repository names, and `id:ID`. */
  repos: string[];
  /** `whsec_` and a key in base64, or any other text, whose bytes are the key. By default one is generated. */
  secret?: string;
}

export interface WebhookView {
  id: string;
  url: string;
  repos: string[];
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
  /** The repository's name just after this write. */
  repo: string;
  /** The `id` of the cluster that sent the event. A cluster that is restored from a backup has a different ID. */
  clusterId: string;
}

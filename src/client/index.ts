/** The entry point of `comitia/client` and of `comitia-client`. Nothing that it imports depends on Node or a library. */

export type * from '../api/access.js';
export type * from '../api/audit.js';
export type * from '../api/content.js';
export type * from '../api/events.js';
export type * from '../api/issuers.js';
export type * from '../api/lfs.js';
export type * from '../api/policies.js';
export type * from '../api/push-mirrors.js';
export type * from '../api/types.js';
export type * from '../api/webhooks.js';
export type { ErrorCode } from '../common/errors.js';
export { Client } from './client.js';
export type { Download } from './download.js';
export { ComitiaError, type ComitiaErrorOf, type ErrorDetails, isComitiaError } from './errors.js';
export type { Fetch, FetchResponse } from './exchange.js';
export type { LfsDownload } from './lfs.js';
export type { Listing, PageOptions } from './listing.js';
export type * from './requests.js';
export type { Connection, ReadOptions, WriteOptions } from './transport.js';

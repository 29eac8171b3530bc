import type { Logger } from 'pino';
import type { AvailabilityDeps } from '../operations/availability.js';
import type { FetchDeps } from '../operations/fetch.js';
import type { PushDeps } from '../operations/push.js';
import type { RefsDeps } from '../operations/refs.js';

/** What the Gitaly services use. */
export interface GitalyDeps extends AvailabilityDeps, FetchDeps, PushDeps, RefsDeps {
  logger: Logger;
  checkReady(): Promise<void>;
}

/** Secrets and certificates are read again when their files change, so that rotating one takes no restart. */

import { statSync, watchFile } from 'node:fs';
import type { Logger } from 'pino';
import { messageOf } from '../../common/errors.js';

const POLL_MS = 1000;

const rereads = new Map<string, (() => void)[]>();

/** Has `reread` called whenever the file changes. If `reread` throws, it must leave the old value in place. */
export function renewFrom(file: string | undefined, reread: () => void): void {
  // A pipe can be read only once.
  if (file && statSync(file).isFile()) rereads.set(file, [...(rereads.get(file) ?? []), reread]);
}

/**
 * Starts watching the files. Polling, unlike the kernel's notifications, notices when a file or a symbolic link on its
 * path is replaced.
 */
export function startRenewing(logger: Logger): void {
  for (const [file, actions] of rereads) {
    watchFile(file, { interval: POLL_MS, persistent: false }, () => {
      try {
        for (const reread of actions) reread();
        logger.info({ file }, 'reloaded');
      } catch (error) {
        logger.warn({ file, why: messageOf(error) }, 'not reloaded, so what it held before stays in use');
      }
    });
  }
}

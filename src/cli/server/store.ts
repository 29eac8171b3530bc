import { destination, pino } from 'pino';
import { rebuildStore } from '../../coordinator/rebuild.js';
import { copyStore } from '../../store/copy.js';
import { describeLocation, isPostgresUrl, warningsAbout } from '../../store/open.js';
import type { STORE_REBUILD } from '../config/options.js';
import type { Values } from '../config/settings.js';
import { loadTls } from '../config/tls.js';
import { isUrl } from '../config/values.js';
import { EXIT, UsageError } from '../exit.js';
import { counted, printJson, printLine, printNotice, printTable } from '../output.js';
import { coordinatorOptionsOf } from './coordinator.js';

export async function runCopy(file: string, url: string, json: boolean): Promise<void> {
  if (isUrl(file)) throw new UsageError('the store to copy must be an SQLite file');
  if (!isPostgresUrl(url)) throw new UsageError('--store or COMITIA_STORE must be the postgres:// URL to copy into');
  for (const warning of warningsAbout(url)) printNotice(warning);
  const rows = await copyStore(file, url);
  if (json) return printJson({ rows });
  printTable([['TABLE', 'ROWS'], ...Object.entries(rows)]);
  printLine(`Copied ${file} into ${describeLocation(url)}. Never start a coordinator on the file again.`);
}

export async function runRebuild(values: Values<typeof STORE_REBUILD>, json: boolean): Promise<void> {
  for (const warning of warningsAbout(values.store)) printNotice(warning);
  // The log is silent by default, because a coordinator logs each adoption as an error, and a rebuild expects them.
  const level = ['trace', 'debug'].includes(values['log-level']) ? values['log-level'] : 'silent';
  const logger = pino({ name: 'rebuild', level }, destination({ dest: 2, sync: true }));
  // With intervals this long, nothing is pruned or verified during the rebuild.
  const ever = Date.now();
  const options = coordinatorOptionsOf(values, loadTls(values, []));
  const rebuilt = await rebuildStore({ ...options, retentionMs: ever, verifyMs: ever, logger });
  const { repositories, deleted, failures } = rebuilt;
  if (failures.length > 0) process.exitCode = EXIT.failed;
  if (json) return printJson(rebuilt);
  for (const { id, message } of failures) printNotice(`id:${id}: ${message}`);
  const missing = failures.length > 0 ? ` ${failures.length} could not be recovered yet.` : '';
  printLine(`The store has ${counted(repositories, 'repository', 'repositories')}, and ${deleted} deleted.${missing}`);
}

import { randomBytes } from 'node:crypto';
import { appendFileSync, existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Database from 'libsql';
import { messageOf } from '../../common/errors.js';
import { checkTokens, findTokens, readSecretFile, type Secret } from '../config/secrets.js';
import { parseGiven } from '../config/settings.js';
import { integer } from '../config/values.js';
import { UsageError } from '../exit.js';

const DEFAULT_NODES = 3;

/** By name and not `*`, since `--dir` may hold files of the user's too. */
const IGNORED = `# Written by comitia up
/.gitignore
/*.pid
/admin-token*
/cluster-secret*
/cluster.json*
/coordinator-tmp/
/elsewhere.json*
/gitaly-token*
/logs/
/node-[0-9]*/
/node-count*
/store.db*
/up.lock*
`;

export function hideFromGit(dir: string): void {
  const file = join(dir, '.gitignore');
  const present = existsSync(file) ? readFileSync(file, 'utf8') : '';
  if (!present.includes(IGNORED)) appendFileSync(file, present ? `\n${IGNORED}` : IGNORED);
}

/** Only the user can read it, and nobody sees half of it. */
export function writePrivately(file: string, text: string): void {
  writeFileSync(`${file}.new`, text, { mode: 0o600, flush: true });
  renameSync(`${file}.new`, file);
}

/** The folder of a local cluster, held by one `up` at a time. */
export class ClusterFolder {
  readonly #lock: Database.Database;

  constructor(readonly dir: string) {
    mkdirSync(join(dir, 'logs'), { recursive: true, mode: 0o700 });
    hideFromGit(dir);
    // Node has no file locks. SQLite's are the kernel's, so unlike a PID file they end with the process.
    this.#lock = new Database(this.path('up.lock'), { timeout: 0 });
    try {
      this.#lock.exec('PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE');
    } catch (error) {
      if (!/locked|busy/i.test(messageOf(error))) throw error;
      throw new Error(`another comitia up is running in ${dir}; stop it, or choose another --dir`);
    }
    writePrivately(this.path('up.pid'), `${process.pid}\n`);
  }

  path(...names: string[]): string {
    return join(this.dir, ...names);
  }

  /** The user's own secret if they set `variable`, or else the one in the file `name`, which is generated once. */
  secret(variable: string, name: string): Secret {
    const own = findTokens(variable);
    if (own) return own;
    const file = this.path(name);
    if (!existsSync(file)) writePrivately(file, `${randomBytes(24).toString('hex')}\n`);
    return checkTokens(readSecretFile(file, variable));
  }

  /** Never fewer than before: the store would go on counting the replicas of the nodes that were left out. */
  nodeCount(wanted: number | undefined): number {
    const file = this.path('node-count');
    const before = existsSync(file) ? parseGiven(integer(1), readFileSync(file, 'utf8'), file) : undefined;
    if (before && wanted && wanted < before) {
      throw new UsageError(`the cluster in ${this.dir} has ${before} nodes, so --nodes cannot be ${wanted}`);
    }
    return wanted ?? before ?? DEFAULT_NODES;
  }

  recordNodeCount(count: number): void {
    writePrivately(this.path('node-count'), `${count}\n`);
  }

  release(): void {
    rmSync(this.path('up.pid'), { force: true });
    this.#lock.close();
  }
}

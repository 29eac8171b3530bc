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

/** The files are listed by name rather than as `*`, since `--dir` may hold the user's own files too. */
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

/** Replaces a file atomically, with a mode that lets only the user read it. */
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
    // Node has no file locks, so SQLite's are used. Unlike a PID file, the kernel releases them when the process ends.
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

  /**
   * How many nodes to run. It is never fewer than before, because the store would still count the missing nodes'
   * replicas.
   */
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

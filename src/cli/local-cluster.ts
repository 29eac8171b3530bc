import { readFileSync, realpathSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { messageOf } from '../common/errors.js';
import { DEFAULT_DIR } from './config/options.js';
import { UsageError } from './exit.js';

/** The file in which `up` describes its cluster. It exists from when the cluster is ready until it stops. */
export const CLUSTER_FILE = 'cluster.json';
/** A copy of `CLUSTER_FILE` in the default folder, written while `up --dir` runs a cluster somewhere else. */
export const ELSEWHERE_FILE = 'elsewhere.json';

export interface LocalCluster {
  url: string;
  grpcAddress?: string;
  sshAddress?: string;
  dir: string;
  /** The process ID of `up` itself. */
  pid: number;
  /** Absent when the admin token came from a variable. */
  tokenFile?: string;
}

function isRunning(pid: number): boolean {
  try {
    return pid > 0 && process.kill(pid, 0);
  } catch {
    return false;
  }
}

/**
 * Returns the cluster that `file` describes, if it still runs. A dead cluster's port may belong to another program now.
 */
export function readLocalCluster(file: string): LocalCluster | undefined {
  let cluster: LocalCluster;
  try {
    const { uid, mode } = statSync(file);
    // The file says where to send a token, so one from another user or from a Git checkout must not count.
    if (uid !== process.getuid?.() || mode & 0o077) throw new Error('it must be yours, with mode 0600');
    cluster = JSON.parse(readFileSync(file, 'utf8'));
    if (typeof cluster?.url !== 'string') throw new Error('it has no url');
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EACCES'].includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw new UsageError(`cannot use ${file}: ${messageOf(error)}. Set COMITIA_URL and COMITIA_TOKEN instead`);
  }
  return isRunning(cluster.pid) ? cluster : undefined;
}

/** Searches the working folder and its parents, and stops at the first folder in which `up` has ever been run. */
export function findLocalCluster(): { home: string; cluster: LocalCluster | undefined } | undefined {
  for (let folder = realpathSync('.'); ; folder = dirname(folder)) {
    const home = join(folder, DEFAULT_DIR);
    if (statSync(home, { throwIfNoEntry: false })?.isDirectory()) {
      const cluster = readLocalCluster(join(home, CLUSTER_FILE)) ?? readLocalCluster(join(home, ELSEWHERE_FILE));
      return { home, cluster };
    }
    if (folder === dirname(folder)) return undefined;
  }
}

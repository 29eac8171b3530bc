import { existsSync, mkdirSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { DEFAULT_DIR } from '../config/options.js';
import { CLUSTER_FILE, ELSEWHERE_FILE, findLocalCluster, type LocalCluster } from '../local-cluster.js';
import { hideFromGit, writePrivately } from './folder.js';

export interface Announcement {
  /** Whether client commands in the working folder find this cluster without being told where it is. */
  found: boolean;
  withdraw(): void;
}

/** Tells client commands where the cluster is. */
export function announce(cluster: LocalCluster): Announcement {
  const text = `${JSON.stringify(cluster, null, 2)}\n`;
  const file = join(cluster.dir, CLUSTER_FILE);
  const home = resolve(DEFAULT_DIR);
  let leftCopy = false;
  let found = false;
  writePrivately(file, text);
  try {
    const isHome = existsSync(home) && realpathSync(home) === realpathSync(cluster.dir);
    // If commands in this folder already find another running cluster, they keep using that cluster.
    if (!isHome && !findLocalCluster()?.cluster) {
      mkdirSync(home, { recursive: true, mode: 0o700 });
      hideFromGit(home);
      writePrivately(join(home, ELSEWHERE_FILE), text);
      leftCopy = true;
    }
    found = findLocalCluster()?.cluster?.pid === cluster.pid;
  } catch {
    // The working folder may be read-only. Commands then need --dir, which the banner's examples include.
  }
  return {
    found,
    withdraw() {
      rmSync(file, { force: true });
      if (!leftCopy || !existsSync(home)) return;
      rmSync(join(home, ELSEWHERE_FILE), { force: true });
      if (readdirSync(home).every((name) => name === '.gitignore')) rmSync(home, { recursive: true });
    },
  };
}

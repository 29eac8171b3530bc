import { existsSync, realpathSync } from 'node:fs';
import { delimiter, join, relative, resolve } from 'node:path';
import { ADMIN_TOKEN, type Secret } from '../config/secrets.js';
import type { LocalCluster } from '../local-cluster.js';
import { counted } from '../output.js';
import { MAIN } from './child.js';

/** Formats a path as the user would type it into a shell in the working folder. */
function typed(path: string): string {
  const nearby = relative('.', path) || '.';
  const shown = /^(\.\.|-)/.test(nearby) ? path : nearby;
  return /^[\w@%+=:,./-]+$/.test(shown) ? shown : `'${shown.replaceAll("'", `'\\''`)}'`;
}

/** The command that runs this same program from the user's own shell. */
function invocation(): string {
  const folders = (process.env.PATH ?? '').split(delimiter).filter((folder) => {
    const file = join(folder, 'comitia');
    return existsSync(file) && realpathSync(file) === MAIN;
  });
  // npm puts its .bin folders on the PATH of what it runs, and not on the user's.
  if (folders.some((folder) => !folder.endsWith(join('node_modules', '.bin')))) return 'comitia';
  if (folders.length > 0 || resolve(MAIN, '../../..') === process.cwd()) return 'npx comitia';
  return `node ${typed(MAIN)}`;
}

/** A shell expression that expands to the token, so that the token itself stays out of the scrollback and of logs. */
function tokenExpression({ file, lines }: Secret): string {
  if (file) return `$(${lines.length > 1 ? 'head -n 1' : 'cat'} ${typed(file)})`;
  return lines.length > 1 ? `$(echo "$${ADMIN_TOKEN}" | head -n 1)` : `$${ADMIN_TOKEN}`;
}

function showToken(token: Secret): string {
  const expression = tokenExpression(token);
  return /^\$\((.*)\)$/s.exec(expression)?.[1] ?? `echo "${expression}"`;
}

export function banner(cluster: LocalCluster, nodes: number, adminToken: Secret, found: boolean): string {
  const { url, grpcAddress, sshAddress, dir } = cluster;
  const comitia = invocation();
  const where = found && !process.env.COMITIA_URL && !process.env.COMITIA_DIR ? '' : ` --dir ${typed(dir)}`;
  const remote = `${url.replace('://', () => `://x:${tokenExpression(adminToken)}@`)}/demo.git`;
  return `Comitia is ready at ${url}, with ${counted(nodes, 'node')}.
It serves Gitaly's gRPC protocol at ${grpcAddress}, and Git over SSH at ssh://${sshAddress}.
Its dashboard is at ${url}/ and takes the token from: ${showToken(adminToken)}
Its data, secrets and logs are in ${typed(dir)}. Ctrl-C stops it.

In another terminal, in this folder, push a Git repository and look at its replicas:

  git push "${remote}" HEAD:refs/heads/main
  ${comitia} repo show demo${where}

Kill a node, and watch it come back:

  kill -9 $(cat ${typed(join(dir, 'node-1.pid'))})
  ${comitia} status${where}

`;
}

/**
 * Each Git library has a driver: a small program that runs one command in its working folder.
 *
 *   clone URL DEPTH    A depth of 0 is the whole history.
 *   fetch              From origin, with pruning.
 *   push REFSPEC...    To origin. `:REF` deletes.
 *
 * It logs in with the password in TOKEN, or with the key file in SSH_KEY, and trusts only ~/.ssh/known_hosts. If
 * anything is refused, it prints the library's message on standard error and fails.
 */

import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { buildGoDriver, cached, runTool } from '../helpers/cache.js';

const sourceOf = (name) => fileURLToPath(new URL(`drivers/${name}`, import.meta.url));

/** The output of a command, or nothing if it is missing or fails. */
function probe(program, ...args) {
  const { status, stdout } = spawnSync(program, args, { encoding: 'utf8' });
  return status === 0 ? stdout.trim() : undefined;
}

/** Calls `build(source, output)`, unless the cache has a build of the same files by the same toolchain. */
function built(name, toolchain, build) {
  const source = sourceOf(name);
  const files = readdirSync(source).map((file) => readFileSync(join(source, file), 'utf8'));
  return cached(name, [toolchain, files, String(build)], (output) => build(source, output));
}

const go = probe('go', '-C', sourceOf('go-git'), 'list', '-m') && probe('go', 'version');
const javac = probe('mvn', '--version') && probe('javac', '--release', '17', '--version');
// The path of the interpreter itself, since a version manager's shim does not work under another HOME.
const python = probe('python3', '-c', 'import sys, pip; assert sys.version_info >= (3, 11); print(sys.executable)');

/**
 * `missing` says why a driver cannot be built here. `build()` gives a function from a home folder to the driver's
 * command line. `wrongHostKey` is what the library says of an impostor, if it has SSH.
 */
export const DRIVERS = [
  {
    name: 'go-git',
    missing: !go && 'it needs Go 1.26 or later',
    wrongHostKey: /knownhosts: key mismatch/,
    hasEd25519: true,
    async build() {
      const folder = await built('go-git', go, buildGoDriver);
      return () => [join(folder, 'driver')];
    },
  },
  {
    name: 'JGit',
    missing: !javac && 'it needs Maven and a JDK of version 17 or later',
    wrongHostKey: /Server key did not validate/,
    async build() {
      const folder = await built('jgit', javac, async (source, output) => {
        await runTool(source, 'mvn', '-B', '-q', 'dependency:copy-dependencies', `-DoutputDirectory=${output}`);
        await runTool(source, 'javac', '-cp', join(output, '*'), '-d', output, 'Driver.java');
      });
      const quickStart = ['-XX:TieredStopAtLevel=1', '-XX:+UseSerialGC'];
      return (home) => ['java', ...quickStart, `-Duser.home=${home}`, '-cp', `${folder}:${folder}/*`, 'Driver'];
    },
  },
  {
    name: 'libgit2',
    missing: !python && 'it needs Python 3.11 or later, with pip',
    wrongHostKey: /hostkey|certificate/,
    hasEd25519: true,
    async build() {
      const folder = await built('libgit2', probe(python, '-VV'), (source, output) =>
        runTool(source, python, '-m', 'pip', 'install', '--target', output, '-r', 'requirements.txt'),
      );
      return () => ['env', `PYTHONPATH=${folder}`, python, join(sourceOf('libgit2'), 'driver.py')];
    },
  },
  {
    name: 'isomorphic-git',
    build: async () => () => [process.execPath, join(sourceOf('isomorphic-git'), 'driver.js')],
  },
];

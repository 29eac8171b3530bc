/**
 * Builds the package comitia-client in packages/client. The compiler starts at src/client/index.ts and follows its
 * imports, so the package has exactly the files that the client uses.
 */

import { spawnSync } from 'node:child_process';
import { copyFileSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const PACKAGE = join(ROOT, 'packages/client');
const DIST = join(PACKAGE, 'dist');
const BARE_IMPORT = /(?:\bfrom |^import |\bimport\()['"]([^.'"][^'"]*)['"]/m;

function checkVersion() {
  const [server, client] = [ROOT, PACKAGE].map((dir) => JSON.parse(readFileSync(join(dir, 'package.json'))).version);
  if (client !== server) throw new Error(`packages/client has the version ${client}, and the server has ${server}`);
}

function compile() {
  rmSync(DIST, { recursive: true, force: true });
  const tsc = join(dirname(createRequire(import.meta.url).resolve('typescript/package.json')), 'bin/tsc');
  const { status } = spawnSync(process.execPath, [tsc, '-p', PACKAGE], { stdio: 'inherit' });
  if (status !== 0) throw new Error('the client does not compile');
}

/** The compiler would find a library in the checkout's node_modules, but a user of the package does not have it. */
function checkImports() {
  for (const file of readdirSync(DIST, { recursive: true }).filter((name) => /\.[jt]s$/.test(name))) {
    const [, library] = BARE_IMPORT.exec(readFileSync(join(DIST, file), 'utf8')) ?? [];
    if (library) throw new Error(`the client may have no dependencies, but it uses ${file}, which imports ${library}`);
  }
}

try {
  checkVersion();
  compile();
  checkImports();
  copyFileSync(join(ROOT, 'LICENSE'), join(PACKAGE, 'LICENSE'));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}

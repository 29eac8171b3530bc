/**
 * Compiles the product into dist/, and with `--tests` also the test helpers, the simulator and chaos into .build/.
 * A folder is built only if it or its inputs have changed since its last build. It is then built from nothing, so the
 * output of a deleted source file cannot stay behind.
 */

import { spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const SETTINGS = ['package.json', 'package-lock.json', 'tsconfig.json', 'scripts/build.js'];

const inRoot = (path) => join(ROOT, path);

function filesIn(path) {
  const stats = statSync(inRoot(path), { throwIfNoEntry: false });
  if (!stats?.isDirectory()) return stats ? [path] : [];
  return readdirSync(inRoot(path))
    .sort()
    .flatMap((name) => filesIn(`${path}/${name}`));
}

function hashOf(files) {
  const hash = createHash('sha256');
  for (const file of files) hash.update(`\0${file}\0`).update(readFileSync(inRoot(file)));
  return hash.digest('hex');
}

function compile(project) {
  const tsc = join(dirname(createRequire(import.meta.url).resolve('typescript/package.json')), 'bin/tsc');
  const { status } = spawnSync(process.execPath, [tsc, '-p', project], { cwd: ROOT, stdio: 'inherit' });
  if (status !== 0) throw new Error(`${project} does not compile`);
}

async function refresh(output, inputs, build) {
  const stampFile = inRoot(`.cache/builds/${output}`);
  // Hashed before the build, so that an edit made during the build is noticed next time.
  const inputHash = hashOf([...SETTINGS, ...inputs].flatMap(filesIn).filter((file) => !file.endsWith('.test.js')));
  const stamp = () => `${inputHash} ${hashOf(filesIn(output))}\n`;
  if (existsSync(stampFile) && readFileSync(stampFile, 'utf8') === stamp()) return;
  rmSync(inRoot(output), { recursive: true, force: true });
  await build();
  mkdirSync(dirname(stampFile), { recursive: true });
  writeFileSync(stampFile, stamp());
}

function buildProduct() {
  return refresh('dist', ['src', 'web', 'scripts/vendor.js'], async () => {
    compile('tsconfig.json');
    compile('web/tsconfig.json');
    cpSync(inRoot('web/static'), inRoot('dist/web'), { recursive: true });
    await (await import('./vendor.js')).bundleVendor(inRoot('dist/web/vendor'));
    // The dashboard imports only types from src/.
    rmSync(inRoot('dist/src'), { recursive: true });
    chmodSync(inRoot('dist/cli/main.js'), 0o755);
  });
}

async function buildAll() {
  await buildProduct();
  const folders = JSON.parse(readFileSync(inRoot('test/tsconfig.json'), 'utf8')).include;
  const inputs = ['dist', 'test/tsconfig.json', 'scripts/bundle.js', ...folders.map((folder) => `test/${folder}`)];
  await refresh('.build', inputs, async () => {
    compile('test/tsconfig.json');
    await (await import('./bundle.js')).bundle(ROOT, inRoot('.build'));
    rmSync(inRoot('.cache/v8'), { recursive: true, force: true });
  });
}

/** Vitest calls this before it runs any test, however it was started. */
export async function setup(project) {
  await buildAll();
  project.onTestsRerun(buildAll);
}

if (realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  try {
    if (process.argv.includes('--tests')) await buildAll();
    else await buildProduct();
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}

/**
 * Joins dist/, its dependencies and the fault hook into one script, which test/helpers/bundled.cts runs. The tests
 * start thousands of processes, and a process spends most of its start on finding and compiling modules one by one.
 * Nothing is minified or left out, and the package does not ship the bundle.
 */

import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { rolldown } from 'rolldown';

const ENTRY = '\0entry';
const RUNNER = 'helpers/bundled.cjs';
const SQLITE_WORKER = 'sqlite-worker.cjs';
const HOST = '\0host:';
/** Packages with native code, and optional packages that are not installed. */
const UNBUNDLED = /^(libsql|ssh2|pg-native|pino-pretty)$/;

/** Writes `folder/bundle.js`. Its value is an async function, which takes Node's `require` and runs the command. */
export async function bundle(root, folder) {
  const [hook, main] = ['.build/helpers/faults.js', 'dist/cli/main.js'].map((file) => JSON.stringify(join(root, file)));
  const plugin = {
    name: 'one-script',
    resolveId(id, importer) {
      // Rolldown's own runtime must not depend on a module that needs the runtime.
      if (importer?.includes('rolldown/runtime')) return null;
      if (id === ENTRY) return id;
      return isBuiltin(id) || UNBUNDLED.test(id) ? HOST + id : null;
    },
    load(id) {
      if (id === ENTRY) return `import ${hook}; import ${main};`;
      return id.startsWith(HOST) ? `module.exports = hostRequire(${JSON.stringify(id.slice(HOST.length))});` : null;
    },
    /**
     * A module finds its files from its own place on disk. The exceptions are the scripts that the product starts:
     * the servers of `comitia up`, and the thread of each SQLite database.
     */
    transform(code, id) {
      if (id.startsWith('\0')) return null;
      return code
        .replace("new URL('./sqlite-worker.js', import.meta.url)", JSON.stringify(join(folder, SQLITE_WORKER)))
        .replace("new URL('../main.js', import.meta.url)", JSON.stringify(pathToFileURL(join(folder, RUNNER)).href))
        .replaceAll('import.meta.url', JSON.stringify(pathToFileURL(id).href))
        .replace(/\b__dirname\b/g, JSON.stringify(dirname(id)));
    },
  };
  await bundleSqliteWorker(root, folder);
  const build = await rolldown({
    input: ENTRY,
    cwd: root,
    platform: 'node',
    treeshake: false,
    plugins: [plugin],
    logLevel: 'silent',
  });
  const { output } = await build.generate({
    codeSplitting: false,
    polyfillRequire: false,
    comments: false,
  });
  await build.close();
  mkdirSync(folder, { recursive: true });
  const body = output[0].code
    .replace(/^(import "node:module"|export \{\});$/gm, '')
    // V8 holds an ASCII source in half the memory.
    .replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  const script = `(async function (hostRequire) { 'use strict'; const require = hostRequire;\n${body}\n})`;
  writeFileSync(join(folder, 'bundle.js'), `${script}\n// ${createHash('sha256').update(script).digest('hex')}`);
}

/** Every server starts this thread. As CommonJS, it does without Node's loader of ES modules. */
async function bundleSqliteWorker(root, folder) {
  const input = join(root, 'dist/database/sqlite-worker.js');
  const build = await rolldown({ input, platform: 'node', external: UNBUNDLED, logLevel: 'silent' });
  await build.write({ format: 'cjs', file: join(folder, SQLITE_WORKER) });
  await build.close();
}

/**
 * Runs the `comitia` command from the bundle that scripts/bundle.js makes, with V8's compiled code from an earlier
 * process. It is CommonJS, since starting Node's loader of ES modules would take a good part of what is saved.
 */

import fs = require('node:fs');
import path = require('node:path');
import vm = require('node:vm');

/** V8 compiles a function when it first runs, so the cache gets fuller as the first servers get older. */
const SAVE_MS = 4000;

const command = process.argv[2] === 'node' || process.argv[2] === 'coordinator' ? process.argv[2] : 'client';
const filename = path.join(__dirname, '../bundle.js');
const source = fs.readFileSync(filename, 'latin1');
// V8 would accept the cache of any source of the same length, so the name includes the hash on the bundle's last line.
const cacheFile = path.join(__dirname, `../../.cache/v8/${source.slice(-16)}-${process.version}-${command}`);
const cachedData = fs.existsSync(cacheFile) ? fs.readFileSync(cacheFile) : undefined;
const script = new vm.Script(source, { filename, cachedData });

function saveCache(): void {
  try {
    fs.mkdirSync(path.dirname(cacheFile), { recursive: true });
    fs.writeFileSync(`${cacheFile}.${process.pid}`, script.createCachedData());
    fs.renameSync(`${cacheFile}.${process.pid}`, cacheFile);
  } catch {
    // A test may have limited this process's files. A later process saves the cache.
  }
}

if (!cachedData || script.cachedDataRejected) {
  if (command === 'client') process.on('exit', saveCache);
  else setInterval(saveCache, SAVE_MS).unref();
}
script.runInThisContext()(require);

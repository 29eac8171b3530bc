/**
 * Loaded into a node or a coordinator with `--import`. The test sends it traps over IPC, and it wraps methods of the
 * product's classes with them. The product itself has no switch for faults.
 *
 * A trap is `{id, at: 'before' | 'after', method: 'folder/file:Class.method', action, skip?, matching?}`. It springs
 * once, on the first call whose arguments' JSON includes `matching`, after `skip` such calls. The action `watch` only
 * reports the call, and so suits a synchronous method too.
 */

import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const holds = new Map();

const ACTIONS = {
  kill: () => process.kill(process.pid, 'SIGKILL'),
  freeze: () => process.kill(process.pid, 'SIGSTOP'),
  hold: ({ id }) => new Promise((release) => holds.set(id, release)),
  fail: async ({ code }) => {
    const { ComitiaError } = await import('../../dist/common/errors.js');
    throw code ? new ComitiaError(code, 'injected fault') : new Error('injected fault');
  },
};

async function set(trap) {
  const [, file, className, name] = /^(.+):(\w+)\.(\w+)$/.exec(trap.method);
  const { prototype } = (await import(`../../dist/${file}.js`))[className];
  const original = prototype[name];
  if (!original) throw new Error(`there is no ${trap.method}`);
  let skip = trap.skip ?? 0;
  const spring = async () => {
    await new Promise((sent) => process.send({ sprung: trap.id }, sent));
    await ACTIONS[trap.action](trap);
  };
  const springIn = async (self, args) => {
    if (trap.at === 'before') await spring();
    const result = await original.apply(self, args);
    if (trap.at === 'after') await spring();
    return result;
  };
  prototype[name] = function (...args) {
    const matches = !trap.matching || JSON.stringify(args).includes(trap.matching);
    if (!matches || skip-- !== 0) return original.apply(this, args);
    if (trap.action !== 'watch') return springIn(this, args);
    process.send({ sprung: trap.id });
    return original.apply(this, args);
  };
  process.send({ set: trap.id });
}

function liveBytes() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

process.on('message', (message) => {
  if (message.trap) set(message.trap).catch((error) => process.send({ set: message.trap.id, error: error.message }));
  else if (message.usage) process.send({ usage: process.resourceUsage() });
  else if (message.heap) process.send({ heap: liveBytes() });
  else holds.get(message.release)?.();
});
// A test run that dies leaves no server behind.
process.on('disconnect', () => process.exit(1));
process.channel.unref();

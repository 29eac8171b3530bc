import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { TOKEN } from '../helpers/cluster.js';
import { BIN } from '../helpers/server.js';

/** Runs a client command, and sends it the signal once the trap holds. Resolves to `[code, signal]`. */
export async function interrupt(cluster, args, trap, signal, env) {
  const settings = { PATH: process.env.PATH, COMITIA_URL: cluster.url, COMITIA_TOKEN: TOKEN, ...env };
  const child = spawn(process.execPath, [BIN, ...args], { env: settings, stdio: 'ignore' });
  const ended = once(child, 'exit');
  await Promise.race([trap.sprung, ended]);
  child.kill(signal);
  return ended.finally(trap.release);
}

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './cache.js';
import { findProgram } from './find-program.js';
import { until } from './wait.js';

/** Starts nginx with deploy/nginx.conf, which serves the coordinators in turn under `/git/`. Returns how to stop it. */
export async function startNginx(parent: string, address: string, coordinators: string[]) {
  const dir = mkdtempSync(join(parent, 'nginx-'));
  const location = readFileSync(join(ROOT, 'deploy/nginx.conf'), 'utf8').replace('127.0.0.1:7400', 'coordinators');
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`);
  const upstream = `upstream coordinators { ${coordinators.map((each) => `server ${each};`).join(' ')} }`;
  const config = `daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; ${temporary.join(' ')} ${upstream} server { listen ${address};\n${location} } }`;
  writeFileSync(join(dir, 'nginx.conf'), config);
  const child = spawn(findProgram('nginx') ?? 'nginx', ['-p', dir, '-e', 'error.log', '-c', 'nginx.conf'], {
    stdio: 'ignore',
  });
  const ended = once(child, 'close');
  const stop = (): Promise<unknown> => {
    child.kill('SIGKILL');
    return ended;
  };
  await until('nginx answers', async () => (await fetch(`http://${address}/git/healthz`)).ok).catch(async (error) => {
    await stop();
    throw error;
  });
  return stop;
}

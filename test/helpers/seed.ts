/** The repository that most tests begin with. Git makes it once, and after that it takes no Git process on the client. */

import { appendFileSync, cpSync, mkdtempSync, readFileSync, realpathSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cached, ROOT } from './cache.js';
import { findProgram } from './find-program.js';
import { Repo, run } from './git.js';

async function makeTemplate(folder: string, initOptions: string[]): Promise<void> {
  const client = await Repo.init(folder, '--template=', ...initOptions);
  const commits = [await client.commit('one'), await client.commit('two')];
  await client.git('config', 'remote.origin.fetch', '+refs/heads/*:refs/remotes/origin/*');
  await client.git('update-ref', 'refs/remotes/origin/main', 'main');
  const packing = { cwd: client.dir, input: 'main\n', encoding: 'buffer' } as const;
  writeFileSync(
    join(folder, 'pack'),
    (await run<Buffer>('git', ['pack-objects', '--revs', '--stdout'], packing)).stdout,
  );
  writeFileSync(join(folder, 'commits'), commits.join(' '));
  renameSync(client.dir, join(folder, 'client'));
}

/** Sends what `git push` sends to create `main`. */
async function push(remote: string, tip: string, pack: Buffer): Promise<void> {
  const { origin, pathname, username, password } = new URL(remote);
  const format = tip.length === 64 ? 'sha256' : 'sha1';
  const command = `${'0'.repeat(tip.length)} ${tip} refs/heads/main\0 report-status object-format=${format}`;
  const response = await fetch(`${origin}${pathname}/git-receive-pack`, {
    method: 'POST',
    headers: {
      authorization: `Basic ${btoa(`${username}:${password}`)}`,
      'content-type': 'application/x-git-receive-pack-request',
    },
    body: Buffer.concat([Buffer.from(`${(command.length + 4).toString(16).padStart(4, '0')}${command}0000`), pack]),
  });
  const report = await response.text();
  if (!report.includes('ok refs/heads/main')) throw new Error(`the first push answered ${response.status}: ${report}`);
}

/** Pushes two commits to `main` at the URL `remote`. Returns them, and a clone in a new folder under `parent`. */
export async function seed(parent: string, remote: string, initOptions: string[]) {
  const recipe = ['seed.ts', 'git.ts'].map((file) => readFileSync(join(ROOT, 'test/helpers', file), 'utf8'));
  const inputs = [realpathSync(findProgram('git') ?? 'git'), initOptions, recipe];
  const template = await cached('seed', inputs, (folder) => makeTemplate(folder, initOptions));
  const client = new Repo(mkdtempSync(join(parent, 'repo-')));
  cpSync(join(template, 'client'), client.dir, { recursive: true });
  appendFileSync(join(client.dir, '.git/config'), `[remote "origin"]\n\turl = ${remote}\n`);
  const commits = readFileSync(join(template, 'commits'), 'utf8').split(' ') as [string, string];
  await push(remote, commits[1], readFileSync(join(template, 'pack')));
  return { client, commits };
}

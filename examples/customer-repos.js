// A product that keeps a repository for each customer, and lets a sandbox work on it.
//
//   COMITIA_URL=http://127.0.0.1:7400 COMITIA_TOKEN=$(cat .comitia/admin-token) node examples/customer-repos.js acme

import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Client, isComitiaError } from 'comitia/client';

const { COMITIA_URL = '', COMITIA_TOKEN = '' } = process.env;
const comitia = new Client({ url: COMITIA_URL.split(','), token: COMITIA_TOKEN });
const name = `customers/${process.argv[2] ?? 'demo'}`;
const author = { name: 'Product', email: 'product@example.com' };

// A repository for the customer, with its first files. Nothing is cloned.
const repo = await comitia.createRepository({ name }).catch((error) => {
  if (isComitiaError(error, 'exists')) return comitia.repository(name);
  throw error;
});
const files = [{ path: 'README.md', content: `# ${name}\n` }];
const start = await comitia.commit(name, { branch: 'main', message: 'Start', author, files });
console.log(`${name} is at ${start.commit}`);

// A token for one sandbox: one repository, one branch, fifteen minutes.
const branch = `sandbox/${start.generation}`;
const { id, token } = await comitia.createToken({
  name: branch,
  role: 'write',
  repos: [`id:${repo.id}`],
  refs: [`refs/heads/${branch}`],
  expiresIn: 15 * 60,
});
try {
  runSandbox(repo.url, token, branch);
} finally {
  await comitia.revokeToken(id);
}

// See what it did, take its work, and read the result.
for await (const entry of comitia.log(name, { after: start.generation }))
  console.log(`${entry.actor.name} wrote ${entry.updates.map((update) => update.ref)}`);
for await (const file of comitia.diff(name, { from: 'main', to: branch })) console.log(`${file.status} ${file.path}`);
const merged = await comitia.merge(name, { branch: 'main', from: branch, author });
const report = await comitia.raw(name, { rev: merged.commit, path: 'report.txt' });
console.log(`report.txt says: ${await report.text()}`);

/** Stands for the sandbox, which has only Git, a URL and its token. */
function runSandbox(url, token, branch) {
  const cwd = mkdtempSync(join(tmpdir(), 'sandbox-'));
  // In the environment, the token stays out of the process list and out of .git/config.
  const auth = {
    GIT_CONFIG_COUNT: '1',
    GIT_CONFIG_KEY_0: 'http.extraHeader',
    GIT_CONFIG_VALUE_0: `Authorization: Bearer ${token}`,
  };
  const git = (...args) => execFileSync('git', args, { cwd, env: { PATH: process.env.PATH, ...auth }, stdio: 'pipe' });
  try {
    git('clone', url, '.');
    writeFileSync(join(cwd, 'report.txt'), `done on ${branch}`);
    git('add', 'report.txt');
    git('-c', 'user.name=Sandbox', '-c', 'user.email=sandbox@example.com', 'commit', '-m', 'Report');
    git('push', 'origin', `HEAD:refs/heads/${branch}`);
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

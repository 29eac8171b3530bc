// A product that gives each customer a repository, and lets sandboxes work on it. Only the sandboxes use Git.
//
//   COMITIA_URL=http://127.0.0.1:7400 COMITIA_TOKEN=$(cat .comitia/admin-token) node examples/customer-repos.js acme

import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Client, isComitiaError } from 'comitia/client';

const { COMITIA_URL, COMITIA_TOKEN } = process.env;
if (!COMITIA_URL || !COMITIA_TOKEN) throw new Error('set COMITIA_URL and COMITIA_TOKEN');
const comitia = new Client({ url: COMITIA_URL.split(','), token: COMITIA_TOKEN });
const template = 'customers/+template';
const name = `customers/${process.argv[2] ?? 'demo'}`;
const author = { name: 'Product', email: 'product@example.com' };

// The template is made once.
if (await unlessItExists(comitia.createRepository({ name: template }))) {
  const files = [{ path: 'site.conf', content: 'title = Hello\ncolour = grey\n' }];
  await comitia.commit(template, { branch: 'main', message: 'Start', author, files });
}

// The customer gets a fork of it, with a cap.
await unlessItExists(comitia.fork(template, { name }));
await unlessItExists(comitia.createPolicy({ name: `cap ${name}`, repos: [name], maxRepositorySize: 10 * 2 ** 20 }));
const repo = await comitia.repository(name);
console.log(`${name} has ${repo.size.git + repo.size.lfs} bytes, and may have 10 MiB`);

// Two sandboxes change the same line, each on a branch of its own.
const job = repo.generation;
const [first, second] = [`sandbox/${job}-a`, `sandbox/${job}-b`];
await runSandbox(first, (text) => text.replace(/^title = .*/m, `title = Welcome ${job}`));
await runSandbox(second, (text) => text.replace(/^title = .*/m, `title = Good day ${job}`));

// Meanwhile main gains a file. A diff from the merge base still shows only what a sandbox has done.
const files = [{ path: `jobs/${job}.txt`, content: `${first}\n${second}\n` }];
await comitia.commit(name, { branch: 'main', message: `Record job ${job}`, author, files });
for (const branch of [first, second]) {
  for await (const file of comitia.diff(name, { from: 'main', to: branch, mergeBase: true }))
    console.log(`${branch} ${file.status} ${file.path}`);
}

// Their work is merged, and the conflict is resolved without a clone.
await comitia.merge(name, { branch: first, from: second, author }).catch((error) => {
  if (!isComitiaError(error, 'merge_conflict')) throw error;
  const { conflicts, ours, theirs } = error.details;
  for (const { path, kind } of conflicts) console.log(`${path} has a conflict of the kind ${kind}`);
  const resolutions = conflicts.map(({ path, merged }) => ({ path, content: joinTitles(merged) }));
  // Naming both commits makes sure that this completes the very merge whose conflicts were shown.
  return comitia.merge(name, {
    branch: first,
    parent: ours,
    from: theirs,
    message: `Merge ${second}`,
    author,
    resolutions,
  });
});

// The result becomes one commit on main.
const message = `Change the title in job ${job}`;
const { commit, result } = await comitia.merge(name, {
  branch: 'main',
  from: first,
  strategy: 'squash',
  message,
  author,
});
const { matches } = await comitia.grep(name, { q: 'title', rev: commit });
console.log(`${result} onto main: ${matches.map(({ path, text }) => `${path} says ${text}`)}`);

/** Stands for the agent that would resolve a conflict. */
function joinTitles(merged) {
  const resolved = merged.replace(/^<{7} ours\ntitle = (.*)\n={7}\ntitle = (.*)\n>{7} theirs$/m, 'title = $1 and $2');
  if (/^<{7} /m.test(resolved)) throw new Error('a conflict is left that needs a person');
  return resolved;
}

function unlessItExists(creation) {
  return creation.catch((error) => {
    if (!isComitiaError(error, 'exists')) throw error;
  });
}

/** A sandbox gets a token for one repository, one branch and fifteen minutes. */
async function runSandbox(branch, edit) {
  const { id, token } = await comitia.createToken({
    name: branch,
    role: 'write',
    repos: [`id:${repo.id}`],
    refs: [`refs/heads/${branch}`],
    expiresIn: 15 * 60,
  });
  try {
    pushEdit(repo.url, token, branch, edit);
  } finally {
    await comitia.revokeToken(id);
  }
}

/** Stands for the sandbox, which has only Git, a URL and its token. */
function pushEdit(url, token, branch, edit) {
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
    const path = join(cwd, 'site.conf');
    writeFileSync(path, edit(readFileSync(path, 'utf8')));
    git('-c', 'user.name=Sandbox', '-c', 'user.email=sandbox@example.com', 'commit', '-am', 'Edit the site');
    git('push', 'origin', `HEAD:refs/heads/${branch}`);
  } finally {
    rmSync(cwd, { recursive: true });
  }
}

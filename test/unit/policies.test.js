import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { grantOfScopes } from '../../dist/access/grant.js';
import { isWriter, manages } from '../../dist/access/policies.js';
import { policy as savedPolicy } from '../../dist/api/backup.js';
import { policiesFor } from '../../dist/coordinator/policy/matching.js';
import { migrate } from '../../dist/database/migrate.js';
import { policy as servedPolicy } from '../../dist/http/routes/policies.js';
import { auditEntry } from '../../dist/store/audit-entry.js';
import { MIGRATIONS } from '../../dist/store/migrations.js';
import { openStore } from '../../dist/store/open.js';
import { MAX_POLICIES } from '../../dist/store/policies.js';

async function newStore() {
  const dir = mkdtempSync(join(tmpdir(), 'comitia-policies-'));
  const store = await openStore(join(dir, 'store.db'));
  onTestFinished(() => store.close().then(() => rmSync(dir, { recursive: true })));
  const entries = () => [auditEntry({ actor: { tokenId: 'admin', name: 'admin' } }, 'policy.create')];
  return { store, set: (policies) => store.policies.change(() => ({ policies, entries: entries() })) };
}

const numbered = (count) =>
  Array.from({ length: count }, (_, index) => ({ id: `${index}`, name: `${index}`, repos: [`team-${index}/**`] }));

test('a release that knows no policies opens the store only until it has had one', async () => {
  const { store, set } = await newStore();
  const openAsFirstRelease = () => migrate(store.database, MIGRATIONS.slice(0, 1));
  await openAsFirstRelease();
  await set(numbered(1));
  await expect(openAsFirstRelease()).rejects.toThrow('upgrade Comitia');
  await migrate(store.database, MIGRATIONS);
});

test('a change past a limit is refused, and leaves the policies as they were', async () => {
  const { store, set } = await newStore();
  await set(numbered(MAX_POLICIES));
  for (const policies of [numbered(MAX_POLICIES + 1), [{ id: '0', name: 'x'.repeat(2 ** 22) }]])
    await expect(set(policies)).rejects.toMatchObject({ code: 'too_large' });
  expect(await store.policies.all()).toHaveLength(MAX_POLICIES);
});

test('a name is matched against each version of the policies', async () => {
  const globs = ['team-7/app', 'team-7/*', '**/app', '**', 'team-7', 'team-7/*/**', '*'];
  const all = [...numbered(1000), ...globs.map((glob) => ({ name: glob, repos: ['other', glob] }))];
  const namesFor = async (policies) => (await policiesFor(policies, 'team-7/app')).map(({ name }) => name);
  expect(await namesFor(all)).toEqual(['7', ...globs.slice(0, 4)]);
  expect(await namesFor(all.slice(0, 1000))).toEqual(['7']);
});

test('scopes do not combine to manage a policy', () => {
  const grant = grantOfScopes(
    [
      { role: 'admin', repos: ['web/**'] },
      { role: 'admin', repos: ['infra/**'], refs: ['refs/tags/**'] },
      { role: 'write', repos: ['**'] },
    ],
    null,
  );
  expect(manages(grant, { repos: ['web/**', 'infra/a'], refs: ['refs/tags/v*'] })).toBe(true);
  expect(manages(grant, { repos: ['web/**', 'infra/a'] })).toBe(false);
  expect(manages(grant, { repos: ['docs/**'] })).toBe(false);
});

test('an identity is a writer by its subject or a group, and never by its name', () => {
  const person = { actor: { tokenId: 'user:corp/7', name: 'bot' }, grant: { memberOf: ['group:corp/eng'] } };
  const admits = (...writers) => isWriter(person, { writers });
  expect([admits('user:corp/7'), admits('x', 'group:corp/eng')]).toEqual([true, true]);
  expect([admits(), admits('bot'), admits('group:other/eng')]).toEqual([false, false, false]);
});

test("a backup's manifest takes every field that a policy can have", () => {
  expect(Object.keys(savedPolicy.shape).sort()).toEqual(Object.keys(servedPolicy.shape).sort());
});

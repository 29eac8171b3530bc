/** Finding one's way in a repository: refs, folders, files, history, comparisons, blame and search. */

import { expect } from 'vitest';
import { card } from './browser.js';
import { entriesOf, linesOf, png, textsOf, useCodeBrowser, widthsOf } from './code-harness.js';
import { soon, test } from './harness.js';

const rig = useCodeBrowser();
const click = (page, name) => page.getByRole('link', { name, exact: true }).first().click();
const program = Array.from({ length: 900 }, (_, index) => `const line${index + 1} = "<${index + 1}>";`);

test('folders lead to a highlighted file, whose lines have links that survive a reload and going back', async () => {
  const odd = 'a b#c%41?d&e+ü.js';
  const files = { 'z.txt': 'one\n\nthree\n', [`src/${odd}`]: `${program.join('\n')}\n`, '"src/caf\\351/x"': 'bytes\n' };
  const { name, client } = await rig.repository({ message: 'Begin', files });
  const page = await rig.open('repos');
  await click(page, name);
  await soon(() => entriesOf(page)).toEqual(['src', 'z.txt']);
  await soon(() => page.locator('.last-commit').textContent()).toMatch(/^AdaBegin/);
  await click(page, 'src');
  await click(page, 'caf\\xe9');
  await click(page, 'x');
  await soon(() => linesOf(page)).toEqual(['bytes']);
  await page.reload();
  await soon(() => linesOf(page)).toEqual(['bytes']);
  await page.goBack();
  await page.goBack();
  await click(page, odd);
  await soon(() => page.locator('.hljs-keyword').count()).toBe(900);
  expect(await linesOf(page)).toEqual(program);

  await page.locator('[data-number="703"]').click();
  await page.locator('[data-number="701"]').click({ modifiers: ['Shift'] });
  expect(page.url()).toMatch(/&lines=701-703$/);
  await click(page, 'Permalink');
  await soon(() => page.url()).toContain(await client.git('rev-parse', 'main'));
  const shared = await rig.open(page.url().split('#/')[1]);
  const isInView = (row) => row.getBoundingClientRect().top > 0 && row.getBoundingClientRect().bottom < innerHeight;
  for (const _ of ['opened', 'reloaded']) {
    await soon(() => linesOf(shared, '.selected')).toEqual(program.slice(700, 703));
    await soon(() => shared.locator('.selected').first().evaluate(isInView)).toBe(true);
    await shared.reload();
  }

  await page.locator('.crumbs a').first().click();
  await click(page, 'z.txt');
  await soon(() => linesOf(page)).toEqual(['one', '', 'three']);
  const selected = (lines) => {
    getSelection().selectAllChildren(lines);
    return String(getSelection()).trimEnd();
  };
  await soon(() => page.locator('.lines').evaluate(selected)).toBe('one\n\nthree');
});

test('any of thousands of branches and tags can be chosen, whatever its name', async () => {
  const names = ['feature/a#b', '100%25', 'zoë/日本語', 'a&b=c+d', 'cafe'];
  const branches = names.map((branch) => ({ branch, from: 'main', files: { which: branch } }));
  const { path, at, client, name } = await rig.repository({ files: { which: 'main' } }, ...branches);
  await client.git('tag', '-a', '-m', 'A tag', 'cafe', 'main');
  await client.git('push', '-q', rig.cluster.gitUrl(name), 'refs/tags/cafe');
  const many = Array.from({ length: 2000 }, (_, index) => ({ ref: `refs/heads/many/${index + 1000}`, new: 'main' }));
  const bytes = { refBase64: Buffer.from('refs/tags/\xff', 'latin1').toString('base64'), new: 'refs/heads/cafe' };
  await rig.cluster.ok('POST', `${path}/refs`, { updates: [...many, bytes] });

  const page = await rig.open(at('files', { path: 'which' }));
  const picker = page.locator('.picker');
  for (const branch of names) {
    await picker.locator('summary').click();
    await picker.getByRole('textbox').fill(branch);
    await picker.getByRole('textbox').press('Enter');
    await soon(() => linesOf(page)).toEqual([branch]);
    expect(await picker.locator('summary').textContent()).toBe(branch);
  }
  await page.goBack();
  await page.reload();
  await soon(() => linesOf(page)).toEqual([names.at(-2)]);
  await picker.locator('summary').click();
  await picker.getByRole('textbox').fill('many/299');
  await soon(async () => (await textsOf(page, '.options a')).slice(9)).toEqual([
    'many/2999',
    'Use the revision many/299',
  ]);

  for (const [tag, content] of [
    ['cafe', 'main'],
    ['\\xff', 'cafe'],
  ]) {
    await click(page, 'Tags');
    await card(page, 'Tags').getByRole('link', { name: tag, exact: true }).click();
    await click(page, 'which');
    await soon(() => linesOf(page)).toEqual([content]);
  }
  await click(page, 'Branches');
  await click(page, 'Next page');
  await soon(async () => (await textsOf(page, '.items .subject'))[0]).toBe('many/1045');
  await card(page, 'Branches').getByRole('textbox').fill('zo');
  await page.keyboard.press('Enter');
  await soon(() => textsOf(page, '.items .subject')).toEqual(['zoë/日本語']);
});

test("history is paged, follows a path, and leads to each commit's changes", async () => {
  const moved = program.join('\n');
  const { home, at } = await rig.repository(
    { message: 'Begin', files: { 'a.py': 'one\ntwo\nthree\n', old: moved, gone: 'x\n', 'i.png': png(3, 3) } },
    ...Array.from({ length: 55 }, (_, index) => ({ message: `Count ${index}`, files: { count: `${index}` } })),
    {
      message: '<b>Rework</b>\n\nThe reason.',
      files: {
        'a.py': 'one\n-- 2\nthree\n',
        old: null,
        new: moved,
        gone: null,
        'i.png': png(5, 5),
        bin: '\0',
        long: 'x\n'.repeat(6000),
      },
    },
  );
  const page = await rig.open(home);
  await click(page, 'History');
  await click(page, 'Older');
  await soon(() => textsOf(page, '.items .subject')).toEqual(
    [5, 4, 3, 2, 1, 0].map((n) => `Count ${n}`).concat('Begin'),
  );
  await rig.go(page, at('history', { path: 'a.py' }));
  expect(await textsOf(page, '.items .subject')).toEqual(['<b>Rework</b>', 'Begin']);
  await click(page, '<b>Rework</b>');
  await soon(() => textsOf(page, '.message')).toEqual(['The reason.']);
  expect(await textsOf(page, 'summary .path')).toEqual(['a.py', 'bin', 'gone', 'i.png', 'long', 'old → new']);
  const rows = (all) =>
    all.map((row) => [
      row.classList[1],
      ...[...row.children].map((cell) => cell.dataset.number ?? cell.textContent.trim()),
    ]);
  expect(await page.getByLabel('a.py').locator('.row').evaluateAll(rows)).toEqual([
    ['hunk', '', '', '@@ -1,3 +1,3 @@'],
    ['same', '1', '1', 'one'],
    ['deleted', '2', '', 'two'],
    ['added', '', '2', '-- 2'],
    ['same', '3', '3', 'three'],
  ]);
  await soon(() => widthsOf(page, '.pictures img')).toEqual([3, 5]);
  const long = page.getByLabel('long', { exact: true });
  expect(await long.locator('.row').count()).toBe(0);
  await long.locator('.path').click();
  await soon(() => long.locator('.added').count()).toBe(6000);
  await page.getByLabel('gone').getByRole('link', { name: 'View' }).click();
  await soon(() => linesOf(page)).toEqual(['x']);
});

test('a comparison starts at the merge base, unless it is direct', async () => {
  const { at } = await rig.repository(
    { files: { base: '1' } },
    { branch: 'topic/x', from: 'main', message: 'On the topic', files: { topic: '2' } },
    { message: 'On main', files: { later: '3' } },
  );
  const page = await rig.open(at('compare'));
  await page.getByLabel('To', { exact: true }).locator('summary').click();
  await click(page, 'topic/x');
  await soon(() => card(page, 'Comparison').textContent()).toMatch(/^topic\/x is 1 commit ahead of main and 1 behind/);
  expect(await textsOf(page, '.items .subject')).toEqual(['On the topic', 'On main']);
  expect(await textsOf(page, 'summary .path')).toEqual(['topic']);
  await click(page, 'Directly');
  await soon(() => textsOf(page, 'summary .path')).toEqual(['later', 'topic']);

  const other = await rig.repository({ files: { base: '1' } }, { files: { elsewhere: '4' } });
  await rig.go(page, at('compare', { fromRepo: other.name, to: 'topic/x', direct: true }));
  expect(await textsOf(page, 'summary .path')).toEqual(['elsewhere', 'topic']);
  await rig.go(page, at('compare', { to: 'absent' }));
  expect(await page.locator('.placeholder').textContent()).toContain('no revision absent');
});

test('blame names the commit of each line, and search leads to the lines that match', async () => {
  const { at } = await rig.repository(
    { message: 'First', files: { 'doc/a.md': 'one\ntwo\nthree\n', many: 'hay a.b\n'.repeat(120) } },
    { message: 'Second', author: 'Bo', files: { 'doc/a.md': 'one\n<i>Needle</i> a.b\nthree\n' } },
  );
  const page = await rig.open(at('files', { path: 'doc/a.md' }));
  await click(page, 'Blame');
  await soon(() => textsOf(page, '.origin .subject')).toEqual(['First', 'Second', 'First']);
  expect(await textsOf(page, '.origin .person')).toEqual(['Ada', 'Bo', 'Ada']);
  expect(await linesOf(page)).toEqual(['one', '<i>Needle</i> a.b', 'three']);
  await page.getByTitle('Blame at this commit').last().click();
  await soon(() => linesOf(page)).toEqual(['one', 'two', 'three']);

  await rig.go(page, at('search'));
  const search = async (text) => {
    await page.getByLabel('Search the files').fill(text);
    await page.getByRole('button', { name: 'Search' }).click();
  };
  await search('a.b');
  await soon(() => textsOf(page, '.totals')).toEqual(['100 lines in 2 files on this page']);
  await click(page, 'Next page');
  await soon(() => textsOf(page, 'mark')).toEqual(Array(21).fill('a.b'));
  await search('needle');
  await page.getByText('No match', { exact: true }).waitFor();
  await page.getByLabel('Regular expression').check();
  await search('(');
  await page.getByText('This cannot be searched').waitFor();
  await page.getByLabel('Ignore case').check();
  await search('ne+dle');
  await soon(() => linesOf(page)).toEqual(['<i>Needle</i> a.b']);
  await page.reload();
  await page.getByRole('link', { name: 'Line 2' }).click();
  await soon(() => linesOf(page, '.selected')).toEqual(['<i>Needle</i> a.b']);
  await click(page, 'Preview');
  await soon(() => textsOf(page, '.markdown i')).toEqual(['Needle']);
});

test('symbolic links and submodules say where they lead', async () => {
  const library = await rig.repository({ files: { 'lib.c': '' } });
  const oid = await library.client.git('rev-parse', 'main');
  const link = (content) => ({ mode: 120000, content });
  const modules = `[submodule "lib"]\n\tpath = dir/lib\n\turl = ../${library.name.split('/')[1]}.git\n`;
  const files = { 'dir/in': link('../target'), 'dir/out': link('/etc/hosts'), 'dir/lib': { submodule: oid } };
  const { at } = await rig.repository({ files: { ...files, target: 'here', '.gitmodules': modules } });
  const page = await rig.open(at('files', { path: 'dir' }));
  await soon(() => textsOf(page, '.entries .aside')).toEqual([
    `submodule at ${oid.slice(0, 7)}`,
    'symbolic link',
    'symbolic link',
  ]);
  await click(page, 'in');
  await click(page, '../target');
  await soon(() => linesOf(page)).toEqual(['here']);
  await rig.go(page, at('files', { path: 'dir/out' }));
  expect(await card(page, 'Symbolic link').textContent()).toContain('/etc/hosts, which is outside the repository');
  await rig.go(page, at('files', { path: 'dir/lib' }));
  await card(page, 'Submodule').getByRole('link').click();
  await soon(() => entriesOf(page)).toEqual(['lib.c']);
  await page.goBack();
  await card(page, 'Submodule').waitFor();
  await rig.go(page, at('files', { path: 'dir/absent' }));
  expect(await card(page, 'Not found').textContent()).toContain('There is no dir/absent at this revision.');
});

test('an empty repository fills by itself, and later pushes are announced without disturbing the reader', async () => {
  const { id } = await rig.cluster.ok('POST', '/repos', { name: 'empty' });
  const author = { name: 'Ada', email: 'a@example.com' };
  const add = (path) =>
    rig.cluster.ok('POST', '/repos/empty/commits', {
      branch: 'main',
      message: path,
      author,
      files: [{ path, content: '' }],
    });
  const page = await rig.open(`repos/${id}`);
  await card(page, 'This repository is empty').waitFor();
  await add('first');
  await soon(() => entriesOf(page)).toEqual(['first']);
  await add('second');
  await page.getByText('main has moved.').waitFor();
  expect(await entriesOf(page)).toEqual(['first']);
  await page.getByRole('button', { name: 'Show the newest' }).click();
  await soon(() => entriesOf(page)).toEqual(['first', 'second']);
});

test('every view fits a phone, even with long names', async () => {
  const long = 'w'.repeat(150);
  const path = `${long}/${long}.md`;
  const text = `# ${long}\n\n| ${long} |\n|-|\n\n    ${long}\n`;
  const { at } = await rig.repository(
    { files: { a: '' } },
    { branch: long, from: 'main', message: long, author: long, files: { [path]: text } },
  );
  const page = await rig.open(at('branches'), { viewport: { width: 360, height: 740 } });
  const rev = long;
  for (const place of [
    at('files', { rev }),
    at('files', { rev, path }),
    at('files', { rev, path, source: true }),
    at('blame', { rev, path }),
    at('history', { rev, path }),
    at('commit', { rev }),
    at('compare', { to: rev }),
    at('search', { rev, q: 'www' }),
    at('branches'),
  ]) {
    await rig.go(page, place);
    expect(await page.locator('.placeholder').count(), place).toBe(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), place).toBe(360);
  }
});

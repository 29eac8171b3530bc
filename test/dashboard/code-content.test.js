/** How files are shown, and that nothing in them can act on the page. */

import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect } from 'vitest';
import { TOKEN } from '../helpers/cluster.js';
import { card, signIn } from './browser.js';
import { entriesOf, linesOf, png, svg, textsOf, useCodeBrowser, widthsOf } from './code-harness.js';
import { soon, test } from './harness.js';

const rig = useCodeBrowser();

const pointerTo = (content) =>
  `version https://git-lfs.github.com/spec/v1\noid sha256:${hash('sha256', content)}\nsize ${content.length}\n`;

test("a README has tables, code, anchors, and links and images that stay on the reader's branch", async () => {
  const readme = [
    '# Title',
    '[Down](#über-uns-1) [Guide](<../the guide.md#second-part>) [Lines](/src/a.js#L2-L3) [Folder](../../src/) [Out](../../../x)',
    '![one](one%20image.png) <img src="/logo.svg" width="15" alt="two"> ![absent](absent.png)',
    '| a | b |\n|---|--:|\n| 1 | 2 |',
    '- [x] done',
    '```js\nconst a = "<b>";\n```',
    '## Über uns!',
    'text\n\n'.repeat(80),
    '## Über uns!',
  ];
  const files = {
    'docs/en/README.md': readme.join('\n\n'),
    'docs/en/one image.png': png(7, 7),
    'docs/the guide.md': `${'text\n\n'.repeat(80)}## Second part`,
    'logo.svg': svg('<circle r="5"/>'),
    'src/a.js': 'a\nb\nc\nd\n',
  };
  const { at } = await rig.repository({ files: { other: '' } }, { branch: 'next', from: 'main', files });
  const page = await rig.open(at('files', { rev: 'next', path: 'docs/en' }));
  const link = (name) => card(page, 'README').getByRole('link', { name, exact: true });
  await soon(() => widthsOf(page, '.markdown img')).toEqual([7, 30]);
  expect(await textsOf(page, '.markdown :is(td, .absent)')).toEqual(['absent', '1', '2']);
  expect(await page.getByRole('checkbox', { checked: true, disabled: true }).count()).toBe(1);
  await soon(() => textsOf(page, '.markdown .hljs-string')).toEqual(['"<b>"']);
  expect(await link('Out').count()).toBe(0);

  const isInView = (heading) => heading.getBoundingClientRect().bottom < innerHeight;
  await link('Down').click();
  await soon(() => page.locator('.markdown h2').last().evaluate(isInView)).toBe(true);
  await link('Guide').click();
  await soon(() => page.getByRole('heading', { name: 'Second part' }).evaluate(isInView)).toBe(true);
  await page.goBack();
  await link('Lines').click();
  await soon(() => linesOf(page, '.selected')).toEqual(['b', 'c']);
  await page.goBack();
  await link('Folder').click();
  await soon(() => entriesOf(page)).toEqual(['..', 'a.js']);
});

test('HTML and SVG run no script, load nothing, and cannot restyle the page or forge its form', async () => {
  // The cluster under another name is another origin, and the harness fails the test if anything is asked of it.
  const elsewhere = `${rig.url.replace('127.0.0.1', 'localhost')}/x`;
  const drawing = svg(`<script>alert(1)</script><image href="${elsewhere}"/><rect onload="alert(2)"/>`);
  const html = `
<script>alert(3)</script><style>body { display: none }</style><link rel="stylesheet" href="${elsewhere}">
<meta http-equiv="refresh" content="0; url=${elsewhere}"><base href="${elsewhere}"><iframe src="${elsewhere}"></iframe>
<form class="sign-in"><input id="token" name="token" type="password"><button name="sign-out">Sign in</button></form>
<div class="notice" id="main" style="position: fixed" data-title="x" data-held role="alert" onclick="alert(4)">text</div>
<img name="querySelector" src="a.svg" srcset="${elsewhere}" onerror="alert(5)"><video poster="${elsewhere}"></video>
<picture><source srcset="${elsewhere}"></picture><table background="${elsewhere}"></table>${drawing}
<a href="javascript:alert(6)">a</a><a href=" JaVa&#9;script:alert(7)">b</a><a href="data:text/html,x">c</a>

![badge](${elsewhere}) ![d](${elsewhere.replace('http:', '')}) [e](javascript:alert(8))`;
  const { home, at } = await rig.repository({ files: { 'README.md': html, 'a.svg': drawing, 'a.html': html } });
  const page = await rig.open(home);
  await soon(() => widthsOf(page, '.markdown img')).toEqual([30]);
  const found = await page.locator('.markdown *').evaluateAll((all) => ({
    tags: [...new Set(all.map((each) => each.localName))].sort(),
    attributes: [...new Set(all.flatMap((each) => each.getAttributeNames()))].sort(),
    classes: [...new Set(all.flatMap((each) => [...each.classList]))].sort(),
    links: all.flatMap((each) => each.getAttribute('href') ?? []),
    inputs: all.filter((each) => each.localName === 'input').map(({ type, disabled }) => [type, disabled]),
  }));
  expect(found).toEqual({
    tags: ['a', 'div', 'img', 'input', 'p', 'picture', 'span', 'table'],
    attributes: ['class', 'data-anchor', 'disabled', 'href', 'rel', 'src', 'target', 'title', 'type'],
    classes: ['absent', 'scrolls'],
    links: [elsewhere],
    inputs: [['checkbox', true]],
  });
  await rig.go(page, at('files', { path: 'a.svg' }));
  expect(await page.locator('.picture img').getAttribute('src')).toMatch(/^data:image\/svg\+xml;/);
  await rig.go(page, at('files', { path: 'a.html' }));
  await page.locator('.hljs-tag').first().waitFor();
  expect(await linesOf(page)).toEqual(html.split('\n'));

  const policy = (await fetch(rig.url)).headers.get('content-security-policy');
  expect(policy).toContain("trusted-types comitia-worker; require-trusted-types-for 'script'");
  expect(policy).not.toMatch(/unsafe|\*|https?:/);
});

test('content that would keep a parser or the browser busy is shown plainly, and the next file is rendered', async () => {
  const levels = Array.from(
    { length: 9 },
    (_, level) => `<g id="g${level + 1}">${`<use href="#g${level}"/>`.repeat(10)}</g>`,
  );
  const unclosed = Array.from({ length: 3000 }, (_, index) => `<b title="${index}">`).join('');
  const files = {
    'deep.md': '<div>'.repeat(49_000),
    'repeated.md': `<p>${unclosed}${'<p>x'.repeat(20_000)}`,
    'directions.md': 'aש'.repeat(200_000),
    'long.md': 'word word\n'.repeat(60_000),
    'uses.svg': svg(`<rect id="g0"/>${levels.join('')}`),
    'vast.png': png(12_000, 12_000),
    'broken.png': 'no image',
    'fine.md': '# Fine',
  };
  const { home, at } = await rig.repository({ files });
  const page = await rig.open(home);
  for (const [path, says] of [
    ['deep.md', 'too complex to render'],
    ['repeated.md', 'too complex to render'],
    ['directions.md', 'too complex to render'],
    ['long.md', 'Only the first 20,000 lines are shown'],
    ['uses.svg', 'too complex to draw'],
    ['vast.png', 'too many pixels'],
    ['broken.png', 'cannot read this image'],
  ]) {
    await rig.go(page, at('files', { path }));
    expect((await textsOf(page, '.note, .placeholder')).join(), path).toContain(says);
  }
  await rig.go(page, at('files', { path: 'fine.md' }));
  expect(await textsOf(page, '.markdown h1')).toEqual(['Fine']);
});

test('a parser that never finishes is ended, and the next job gets a new worker', async () => {
  const { at } = await rig.repository({ files: { 'a.md': '# Title' } });
  const page = await rig.open(at('files', { path: 'a.md' }), { token: null });
  const body = 'export function renderMarkdown() { for (;;); }';
  await page
    .context()
    .route('**/worker/markdown.js', (route) => route.fulfill({ contentType: 'text/javascript', body }));
  await signIn(page, TOKEN);
  await page.getByText('too complex to render').waitFor();
  await soon(() => textsOf(page, '.hljs-section')).toEqual(['# Title']);
  await soon(() => page.workers().length).toBe(1);
});

test('huge, binary, empty and non-UTF-8 files say what they are, and are fetched only when needed', async () => {
  const huge = Buffer.alloc(3 * 2 ** 20, 'text\n');
  const files = {
    huge,
    binary: Buffer.from([1, 0, 255]),
    empty: '',
    latin: Buffer.from('caf\xe9\r\n', 'latin1'),
    tricks: `\ufeffa\u202eb\x1b\n${'x'.repeat(100_000)}`,
  };
  const { at } = await rig.repository({ files });
  const page = await rig.open(at('files', { path: 'huge' }), { token: null });
  const asked = [];
  page.on('request', (request) => request.url().includes('/raw?') && asked.push(request.url()));
  await signIn(page, TOKEN);
  await soon(() => card(page, 'File').textContent()).toContain('This file is too large to showIt has 3 MiB');
  expect(asked).toEqual([]);
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    page.getByRole('button', { name: 'Download' }).click(),
  ]);
  expect([download.suggestedFilename(), huge.equals(readFileSync(await download.path()))]).toEqual(['huge', true]);

  for (const [path, says, lines] of [
    ['binary', 'Binary file', []],
    ['empty', 'This file is empty', []],
    ['latin', 'This file is not UTF-8', ['caf\ufffd']],
    ['tricks', '2 lines', ['a‹U+202E›b‹U+001B›', `${'x'.repeat(5000)} ‹the line is cut here›`]],
  ]) {
    await rig.go(page, at('files', { path }));
    expect(await card(page, 'File').textContent()).toContain(says);
    expect(await linesOf(page)).toEqual(lines);
  }
});

test('an LFS file shows its content, also in a README, unless the content is huge', async () => {
  const [image, huge] = [png(9, 9), Buffer.alloc(3 * 2 ** 20)];
  const { path, home, at } = await rig.repository({ files: { 'README.md': '![a](a.png)' } });
  for (const body of [image, huge]) {
    const url = `${rig.url}/api/v1${path}/lfs/object?oid=${hash('sha256', body)}`;
    expect((await fetch(url, { method: 'PUT', headers: { authorization: `Bearer ${TOKEN}` }, body })).ok).toBe(true);
  }
  const files = Object.entries({ 'a.png': image, 'huge.bin': huge }).map(([path, body]) => ({
    path,
    content: pointerTo(body),
  }));
  const author = { name: 'Ada', email: 'a@example.com' };
  await rig.cluster.ok('POST', `${path}/commits`, { branch: 'main', message: 'Add', author, files });

  const page = await rig.open(home);
  await soon(() => widthsOf(page, '.markdown img')).toEqual([9]);
  expect(await page.locator('.heading').textContent()).toContain('in Git and 3 MiB in LFS');
  await rig.go(page, at('files', { path: 'a.png' }));
  expect(await card(page, 'File').locator('header').textContent()).toMatch(/^9 × 9 · \d+ BGit LFS/);
  const asked = [];
  page.on('request', (request) => request.url().includes('lfs=true') && asked.push(request.url()));
  await rig.go(page, at('files', { path: 'huge.bin' }));
  expect(await card(page, 'File').textContent()).toContain('too large to showIt has 3 MiB');
  expect(asked).toEqual([]);
});

test('the libraries are loaded only when they are needed, and come with their licences', async () => {
  const { home, at } = await rig.repository({ files: { 'a.js': 'let a;' } });
  const page = await rig.open(home, { token: null });
  const loaded = [];
  page.on('request', (request) => loaded.push(...(/vendor\/.*/.exec(request.url()) ?? [])));
  await signIn(page, TOKEN);
  await rig.go(page, at('files', { path: 'a.js' }));
  await page.locator('.hljs-keyword').waitFor();
  expect(loaded).toEqual(['vendor/highlight.js']);
  const notices = await (await fetch(`${rig.url}/-/vendor/licences.txt`)).text();
  for (const name of ['marked', 'parse5', 'hast-util-sanitize', 'highlight.js', '@rgrove/parse-xml']) {
    expect(notices).toMatch(new RegExp(`^${name} [\\d.]+\n\n[^]{0,2000}?Copyright`, 'm'));
  }
});

/** What the tests of the code browser share. */

import { crc32, deflateSync } from 'node:zlib';
import { Cluster } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';
import { useDashboard } from './harness.js';

let count = 0;

/** A grey PNG with one bit for each pixel. */
export function png(width, height) {
  const word = (value) => Buffer.from(value.toString(16).padStart(8, '0'), 'hex');
  const chunk = (type, data) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  return Buffer.concat([
    Buffer.from('\x89PNG\r\n\x1a\n', 'latin1'),
    chunk('IHDR', Buffer.concat([word(width), word(height), Buffer.from([1, 0, 0, 0, 0])])),
    chunk('IDAT', deflateSync(Buffer.alloc(height * (1 + Math.ceil(width / 8))))),
    chunk('IEND', Buffer.alloc(0)),
  ]);
}

export function svg(content) {
  return `<svg xmlns="http://www.w3.org/2000/svg" width="30" height="20">${content}</svg>`;
}

/**
 * A commit as `git fast-import` takes it. A file is its content, `{mode, content}`, `{submodule}` or null to delete it.
 * A path may be in Git's quoted form, for bytes that are not UTF-8.
 */
function importable({ branch = 'main', from, message = 'Change', author = 'Ada', files }, index) {
  const data = (content) => [`data ${Buffer.byteLength(content)}\n`, content, '\n'];
  const change = ([path, file]) => {
    if (file === null) return `D ${path}\n`;
    if (file.submodule) return `M 160000 ${file.submodule} ${path}\n`;
    return [`M ${file.mode ?? 100644} inline ${path}\n`, ...data(file.content ?? file)];
  };
  return [
    `commit refs/heads/${branch}\ncommitter ${author} <a@example.com> ${1_700_000_000 + index} +0000\n`,
    ...data(message),
    from ? `from refs/heads/${from}\n` : '',
    ...Object.entries(files).flatMap(change),
  ];
}

/** A dashboard on one node, whose rig can also fill a repository and open a view of it. */
export function useCodeBrowser(args = []) {
  const rig = useDashboard(async () => ({ cluster: await Cluster.start({ nodes: 1, args }) }));
  rig.repository = async (...commits) => {
    const name = `code/repo-${++count}`;
    const { id } = await rig.cluster.ok('POST', '/repos', { name, defaultBranch: 'main' });
    const client = await Repo.init(rig.cluster.dir, '--bare');
    const input = Buffer.concat(commits.flatMap(importable).map((part) => Buffer.from(part)));
    await client.git('fast-import', '--quiet', { input });
    await client.git('push', '-q', '--all', rig.cluster.gitUrl(name));
    const at = (view, query) => `repos/${id}/${view}?${new URLSearchParams(query)}`;
    return { id, name, client, at, home: `repos/${id}`, path: `/repos/id:${id}` };
  };
  /** Goes to a view, and waits until it has replaced the one before. */
  rig.go = async (page, place) => {
    const old = await page.locator('.slot').elementHandle();
    await page.goto(`${rig.url}/#/${place}`);
    await page.waitForFunction((slot) => !slot.isConnected && document.querySelector('.slot > *'), old);
  };
  return rig;
}

export const textsOf = (page, selector) => page.locator(selector).allTextContents();

/** The names in the folder that is shown. */
export const entriesOf = (page) => textsOf(page, '.entries a');

/** The lines of code that are shown. */
export async function linesOf(page, selector = '.row') {
  return (await textsOf(page, `${selector} .text`)).map((line) => line.replace(/\n$/, ''));
}

export const widthsOf = (page, selector) =>
  page.locator(selector).evaluateAll((images) => images.map((image) => image.naturalWidth));

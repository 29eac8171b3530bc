/** Makes the pushes that a developer's Git would: thin packs of commits that edit a few of some hundred files. */

import { hash, randomBytes, randomInt } from 'node:crypto';
import { deltaOf } from '../test/small-packs/packs.js';
import { object, push, pushBody, ZERO } from './client.js';

const FOLDERS = 6;
const FILES_PER_FOLDER = 50;
const LINES = 32;
const LINE_BYTES = 64;
const MOST_EDITED = 10;

const range = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const line = (random) => `${random.toString('hex').slice(0, LINE_BYTES - 1)}\n`;

/** A new version of an object, which travels as a delta against the version before it. */
const version = (type, content, before) => ({
  content,
  ...object(type, content, before && { oid: before.oid, delta: deltaOf(before.content, content) }),
});

function treeOf(mode, prefix, children, before) {
  const entries = children.map(
    ({ oid }, index) => `${mode} ${prefix}-${index + 10}\0${Buffer.from(oid, 'hex').toString('latin1')}`,
  );
  return version('tree', Buffer.from(entries.join(''), 'latin1'), before);
}

function commitOf(tree, parent, message) {
  const who = 'Bench <bench@example.com> 1700000000 +0000';
  const headers = [`tree ${tree.oid}`, ...(parent ? [`parent ${parent}`] : []), `author ${who}`, `committer ${who}`];
  return object('commit', Buffer.from(`${headers.join('\n')}\n\n${message}\n`));
}

/** The commit that every writer starts from. Its files differ only in their first lines, which keeps its pack small. */
const FIRST = (() => {
  const lineFor = (seed) => line(hash('sha256', seed, 'buffer'));
  const textOf = (name) => Buffer.from(lineFor(name) + range(LINES - 1, (index) => lineFor(`${index}`)).join(''));
  const model = version('blob', textOf('file 0 0'));
  const files = range(FOLDERS, (folder) =>
    range(FILES_PER_FOLDER, (file) =>
      folder + file ? version('blob', textOf(`file ${folder} ${file}`), model) : model,
    ),
  );
  const folders = files.map((some) => treeOf('100644', 'file', some));
  const root = treeOf('40000', 'folder', folders);
  const commit = commitOf(root, undefined, 'First');
  return { files, folders, root, commit, objects: [commit, root, ...folders, ...files.flat()] };
})();

/** Pushes commits to one branch. After the first, each changes a line in 1 to 10 files of one folder. */
export class Writer {
  tip = ZERO;
  #files = [...FIRST.files];
  #folders = FIRST.folders;
  #root = FIRST.root;
  #ready = [];

  constructor(url, branch) {
    Object.assign(this, { url, ref: `refs/heads/${branch}` });
  }

  /** A writer that has pushed its first commit. */
  static async start(url, branch) {
    const writer = new Writer(url, branch);
    await writer.push();
    return writer;
  }

  /** Builds pushes ahead of the time that is measured. */
  prepare(count) {
    while (this.#ready.length < count) {
      const objects = this.tip === ZERO ? FIRST.objects : this.#edit();
      const [{ oid }] = objects;
      this.#ready.push({ oid, body: pushBody([[this.tip, oid, this.ref]], objects) });
      this.tip = oid;
    }
  }

  /** Returns the commit that it has pushed. */
  async push() {
    this.prepare(1);
    const { oid, body } = this.#ready.shift();
    await push(this.url, body, this.ref);
    return oid;
  }

  #edit() {
    const [folder, first] = [randomInt(FOLDERS), randomInt(FILES_PER_FOLDER)];
    const files = [...this.#files[folder]];
    const edited = range(randomInt(1, MOST_EDITED + 1), (offset) => {
      const index = (first + offset) % FILES_PER_FOLDER;
      const content = Buffer.from(files[index].content);
      content.write(line(randomBytes(LINE_BYTES / 2)), randomInt(LINES) * LINE_BYTES);
      files[index] = version('blob', content, files[index]);
      return files[index];
    });
    this.#files[folder] = files;
    this.#folders = this.#folders.with(folder, treeOf('100644', 'file', files, this.#folders[folder]));
    this.#root = treeOf('40000', 'folder', this.#folders, this.#root);
    return [commitOf(this.#root, this.tip, 'Change'), this.#root, this.#folders[folder], ...edited];
  }
}

import { basename, dirname, relative } from 'node:path';

/**
 * What a power cut would have left of a folder at some moment, by POSIX's rules: a file's data lasts if a sync of the
 * file began after its last write, and its name lasts if a sync of its folder began after it got that name.
 */
export class Disk {
  /** Files and folders alike. `entries` has `{file, since}` by name. */
  #top = newFile();
  /** `{path, data}` of each write. */
  #writes = [];

  /** `events` must begin when `root` was empty. */
  constructor(root, events, moment) {
    this.root = root;
    for (const event of events) {
      // A write that is under way may have begun to change the file. Anything else counts once it has returned.
      if ((event.kind === 'write' ? event.start : event.end) < moment) this.#apply(event);
    }
  }

  /** Why this file or folder might not be there, or not be whole. */
  risksTo(path) {
    const file = this.#find(path);
    if (!file) return [`${this.#shown(path)} does not exist`];
    const risks = file.written > file.synced ? [`${this.#shown(path)} is not synced after its last write`] : [];
    for (let at = path; at !== this.root; at = dirname(at)) {
      const folder = this.#find(dirname(at));
      if (folder.entries.get(basename(at)).since > folder.synced) {
        risks.push(`${this.#shown(dirname(at))}/ is not synced after it got ${basename(at)}`);
      }
    }
    return risks;
  }

  /** Why a record that has this text might be lost, whichever files it was written to. */
  risksToRecord(text) {
    const paths = new Set(this.#writes.filter(({ data }) => data.includes(text)).map(({ path }) => path));
    return paths.size === 0 ? [`no file has ${text}`] : [...paths].flatMap((path) => this.risksTo(path));
  }

  #apply({ kind, path, to, data, start, end }) {
    const file = this.#find(path);
    const name = (at, named) => this.#find(dirname(at))?.entries.set(basename(at), { file: named, since: end });
    if (!file) return void (kind === 'create' && name(path, newFile()));
    if (kind === 'write') {
      file.written = end;
      this.#writes.push({ path, data });
    }
    if (kind === 'sync') file.synced = Math.max(file.synced, start);
    if (kind === 'rename' || kind === 'remove') this.#find(dirname(path)).entries.delete(basename(path));
    if (kind === 'rename' || kind === 'link') name(to, file);
  }

  #find(path) {
    if (path === this.root) return this.#top;
    if (!path.startsWith(`${this.root}/`)) return undefined;
    return this.#find(dirname(path))?.entries.get(basename(path))?.file;
  }

  #shown(path) {
    return relative(this.root, path) || '.';
  }
}

function newFile() {
  return { written: 0, synced: 0, entries: new Map() };
}

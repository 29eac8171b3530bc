/** Rebuilds a folder from a trace, in each of the states in which a power cut could have left it. */

import { mkdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { bytesOf } from './strace.js';

const MAX_IMAGES = 3000;

/**
 * Every image of `root` that is possible at `moment`. An image maps each path to its bytes, or to null for a folder.
 * Each change of a name that no sync has covered is kept or lost by itself. The writes to a file that no sync has
 * covered are kept, lost, or torn in their middle. In the first image, nothing is lost.
 *
 * `events` must begin when `root` was empty. What was done before `since` is taken to last, synced or not.
 */
export function* imagesAt(root, events, moment, since = 0) {
  const top = { isFolder: true, names: new Map() };
  const find = (path) =>
    path === root ? top : path.startsWith(`${root}/`) ? find(dirname(path))?.names?.get(basename(path)) : undefined;
  /** `{edits, end}`, where an edit is `[folder, name, file?]`. A rename has two edits, which last or go together. */
  const namings = [];
  const files = [];
  const name = (end, ...pairs) => {
    const edits = pairs.map(([path, file]) => [find(dirname(path)), basename(path), file]);
    if (edits.some(([folder]) => !folder)) return;
    for (const [folder, entry, file] of edits) folder.names.set(entry, file);
    namings.push({ edits, end });
  };

  for (const event of events.filter(({ end }) => end < moment)) {
    const { kind, call, args, path, to, start, end } = event;
    const file = find(path);
    if (!file && kind === 'create') {
      const created = call.startsWith('mkdir') ? { isFolder: true, names: new Map() } : { writes: [] };
      if (created.writes) files.push(created);
      name(end, [path, created]);
    }
    if (!file) continue;
    if (kind === 'create' && args.includes('O_TRUNC')) file.writes.push({ size: 0, end });
    if (kind === 'write') file.writes.push(writeOf(event));
    if (kind === 'sync') file.synced = Math.max(file.synced ?? 0, start);
    if (kind === 'rename') name(end, [path], [to, file]);
    if (kind === 'link') name(end, [to, file]);
    if (kind === 'remove') name(end, [path]);
  }

  const lastsUntil = ({ synced = 0 }) => Math.max(synced, since);
  const choices = [
    ...namings.map((naming) => [naming, naming.end < lastsUntil(naming.edits.at(-1)[0]) ? [true] : [true, false]]),
    ...files.map((file) => [file, contentsOf(file.writes, lastsUntil(file))]),
  ];
  for (const chosen of combinations(choices)) {
    const kept = namings.filter((naming) => chosen.get(naming)).flatMap(({ edits }) => edits);
    const list = (folder, prefix) =>
      [...new Map(kept.filter(([parent]) => parent === folder).map(([, ...entry]) => entry))].flatMap(
        ([entry, file]) => {
          if (!file) return [];
          const path = prefix + entry;
          return file.isFolder ? [[path, null], ...list(file, `${path}/`)] : [[path, chosen.get(file)]];
        },
      );
    yield new Map(list(top, ''));
  }
}

export function writeImage(image, dir) {
  for (const [path, bytes] of image) {
    if (bytes) writeFileSync(join(dir, path), bytes);
    else mkdirSync(join(dir, path));
  }
}

const writes = new WeakMap();

/** A write without an offset is taken to append. */
function writeOf(event) {
  const { call, data, end } = event;
  if (call === 'ftruncate') return { size: Number(data.slice(1)), end };
  const offset = call.startsWith('pwrite') ? Number(/, (\d+)$/.exec(data)[1]) : undefined;
  if (!writes.has(event)) writes.set(event, { bytes: bytesOf(event), offset, end });
  return writes.get(event);
}

function contentsOf(writes, synced) {
  const lasting = writes.filter(({ end }) => end < synced);
  if (lasting.length === writes.length) return [replay(writes)];
  const middle = (lasting.length + writes.length) >> 1;
  const { bytes } = writes[middle];
  const torn = [...writes.slice(0, middle), { ...writes[middle], bytes: bytes?.subarray(0, bytes.length >> 1) }];
  return [writes, lasting, torn].map(replay);
}

function replay(writes) {
  let length = 0;
  let content = Buffer.alloc(0);
  for (const { bytes, size, offset = length } of writes) {
    length = size ?? Math.max(length, offset + bytes.length);
    if (length > content.length) content = Buffer.concat([content], 2 * length);
    if (bytes) bytes.copy(content, offset);
    else content.fill(0, length);
  }
  return content.subarray(0, length);
}

/** Takes `[key, values]` pairs, and yields a map for each way to choose one value for every key. */
function* combinations(choices) {
  const count = choices.reduce((product, [, values]) => product * values.length, 1);
  if (count > MAX_IMAGES) throw new Error(`a power cut could leave ${count} images, which are too many to try`);
  for (let number = 0; number < count; number++) {
    let rest = number;
    const choose = ([key, values]) => {
      const value = values[rest % values.length];
      rest = Math.floor(rest / values.length);
      return [key, value];
    };
    yield new Map(choices.map(choose));
  }
}

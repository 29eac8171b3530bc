/** A replica, and thin packs that build on it. Git makes them all. */

import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Repo } from '../../.build/helpers/git.js';
import { MAX_PENDING_BYTES } from '../../dist/node/small-packs/pending-objects.js';
import { ObjectMemory, Objects } from '../../dist/node/storage/objects.js';

export function objectsOf({ dir }, room = { bytes: MAX_PENDING_BYTES }) {
  return new Objects(dir, { ...new ObjectMemory(), room });
}

/** The pack that `git push` would send. */
export function thinPack(client, ...revisions) {
  const input = revisions.map((revision) => `${revision}\n`).join('');
  const args = ['pack-objects', '--revs', '--thin', '--stdout', '--delta-base-offset', '--threads=1', '-q'];
  return client.git(...args, { input, encoding: 'buffer' });
}

const prose = (name, edit = 0) =>
  Array.from({ length: 40 }, (_, line) => `${name}: line ${line === edit ? 'edited' : line}\n`).join('');
const submodule = (name, url) => `[submodule "${name}"]\n\tpath = ${name}\n\turl = ${url}\n`;

export async function makeCorpus(parent, format) {
  const client = await Repo.init(parent, `--object-format=${format}`);
  const replica = await Repo.init(parent, '--bare', `--object-format=${format}`);
  const at = (path) => join(client.dir, path);
  const write = (path, text) => {
    mkdirSync(dirname(at(path)), { recursive: true });
    writeFileSync(at(path), text);
  };
  const commit = async () => {
    await client.git('add', '-A');
    await client.git('commit', '-q', '-m', prose('message'));
  };
  const files = ['a', 'a.b', 'a0/x', 'docs/guide.md', 'src/deep/er/main.c', 'src/deep/util.c', 'src/lib.c', 'z'];
  for (const edit of [1, 2, 3]) {
    for (const file of files) write(file, prose(file, edit));
    await commit();
  }
  await client.git('tag', '-a', '-m', 'Old', 'v1.0');
  await client.git('branch', 'old');
  await replica.git('index-pack', '--stdin', { input: await thinPack(client, 'old', 'v1.0') });

  const changes = {
    edit: () => write('src/deep/er/main.c', prose('src/deep/er/main.c', 9)),
    move: () => renameSync(at('src/deep'), at('docs/moved')),
    remove: () => rmSync(at('a0'), { recursive: true }),
    link: () => symlinkSync('a', at('link')),
    attributes: () => write('.gitattributes', '*.c text\n'),
    modules: () => write('.gitmodules', submodule('lib', 'https://example.com/lib.git') + submodule('b', '../b.git')),
    async several() {
      for (const edit of [10, 11]) {
        for (const file of ['z', 'docs/guide.md', '.gitignore']) write(file, prose(file, edit));
        await commit();
      }
      write('docs/new/file', 'new\n');
    },
  };
  const packs = [];
  for (const [name, change] of Object.entries(changes)) {
    await client.git('checkout', '-q', '-b', name, 'old');
    await change();
    await commit();
    packs.push(await thinPack(client, name, '^old'));
  }
  await client.git('merge', '-q', '--no-ff', '-m', 'Merge', 'edit');
  await client.git('tag', '-a', '-m', 'New', 'v2.0');
  await client.git('-c', 'advice.nestedTag=false', 'tag', '-a', '-m', 'Nested', 'nested', 'v1.0');
  packs.push(await thinPack(client, 'v2.0', '^old'), await thinPack(client, 'nested', '^v1.0'));
  const oldIds = (await replica.git('cat-file', '--batch-all-objects', '--batch-check=%(objectname)')).split('\n');
  return { format, client, replica, packs, oldIds };
}

import { lineChunks } from '../../git/line-chunks.js';
import { streamGit } from '../../git/run.js';
import type { Exchange } from '../../rpc/contract.js';
import type { View } from './view.js';

/**
 * Sends the replica's metadata, and then a Git bundle of that same generation. The bundle lists every ref, which
 * `git bundle create` would not do for those that have not moved, and leaves out the objects that `have` reaches.
 */
export async function sendBundle(view: View, have: string[], send: Exchange<'bundle'>['send']): Promise<void> {
  const { replica, format, slices } = view;
  const { metadata } = replica.written;
  const refs = replica.written.refs.values;
  const headOid = refs.get(metadata.head);
  await send(metadata);

  const known = new Map<string, string>();
  await slices.forEach(await replica.objects.find(have), (found) => found && known.set(found.oid, found.type));
  const prerequisites = new Set<string>();
  const tags: string[] = [];
  await slices.forEach(known, ([oid, type]) => {
    if (type === 'commit') prerequisites.add(oid);
    if (type === 'tag') tags.push(`${oid}^{}`);
  });
  await slices.forEach(await replica.objects.find(tags), (found) => {
    if (found?.type === 'commit') prerequisites.add(found.oid);
  });
  const tips = await slices.distinct(refs.values());
  function* header(): Generator<string> {
    yield* format === 'sha1' ? ['# v2 git bundle'] : ['# v3 git bundle', `@object-format=${format}`];
    for (const oid of prerequisites) yield `-${oid} `;
    if (headOid) yield `${headOid} HEAD`;
    for (const [ref, oid] of refs) yield `${oid} ${ref}`;
    yield '';
  }
  function* revisions(): Generator<string> {
    yield* tips;
    for (const oid of known.keys()) yield `^${oid}`;
  }
  for await (const chunk of lineChunks(header(), slices)) await send(chunk);
  const pack = view.git(['pack-objects', '--revs', '--stdout', '--thin', '--delta-base-offset', '-q']);
  for await (const chunk of streamGit({ ...pack, walksTrees: true }, lineChunks(revisions(), slices)))
    await send(chunk);
}

import { asLines, streamGit } from '../../git/run.js';
import type { Exchange } from '../../rpc/contract.js';
import { typesOf } from '../storage/objects.js';
import type { View } from './view.js';

/**
 * Sends the replica's metadata, and then a Git bundle of that same generation. The bundle lists every ref, which
 * `git bundle create` would not do for those that have not moved, and leaves out the objects that `have` reaches.
 */
export async function sendBundle(view: View, have: string[], send: Exchange<'bundle'>['send']): Promise<void> {
  const { replica, format } = view;
  const metadata = replica.intactMetadata();
  const refs = [...replica.refs.values];
  const headOid = replica.refs.values.get(metadata.head);
  await send(metadata);

  const known = typesOf(await replica.objects.find(have));
  const tags = [...known].flatMap(([oid, type]) => (type === 'tag' ? `${oid}^{}` : []));
  const peeled = new Map([...known, ...typesOf(await replica.objects.find(tags))]);
  const header = [
    ...(format === 'sha1' ? ['# v2 git bundle'] : ['# v3 git bundle', `@object-format=${format}`]),
    ...[...peeled].flatMap(([oid, type]) => (type === 'commit' ? `-${oid} ` : [])),
    ...(headOid ? [`${headOid} HEAD`] : []),
    ...refs.map(([ref, oid]) => `${oid} ${ref}`),
    '',
  ];
  await send(Buffer.from(asLines(header), 'latin1'));
  const revisions = new Set([...refs.map(([, oid]) => oid), ...Array.from(known.keys(), (oid) => `^${oid}`)]);
  const pack = view.git(['pack-objects', '--revs', '--stdout', '--thin', '--delta-base-offset', '-q']);
  for await (const chunk of streamGit({ ...pack, walksTrees: true }, asLines(revisions))) await send(chunk);
}

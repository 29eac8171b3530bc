import type { RefName } from '../../git/ref-name.js';
import type { RefMap } from '../../protocol/ref-map.js';
import type { ScratchOptions } from '../storage/scratch.js';
import type { Replica } from './replica.js';

export interface Snapshot extends ScratchOptions {
  head: RefName;
  refs: RefMap;
}

/** The refs that the replica's files have now. A later commit cannot change a scratch repository made from them. */
export function snapshotOf(replica: Replica): Snapshot {
  const { metadata, refs } = replica.written;
  const { objectFormat, head } = metadata;
  return { objectFormat, head, borrows: [replica.path], refs: refs.values };
}

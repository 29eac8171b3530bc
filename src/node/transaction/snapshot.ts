import type { RefName } from '../../git/ref-name.js';
import type { ScratchOptions } from '../storage/scratch.js';
import type { Replica } from './replica.js';

export interface Snapshot extends ScratchOptions {
  head: RefName;
  refs: Map<RefName, string>;
}

/** Copies the replica's refs at once, so that a later commit cannot change a scratch repository made from them. */
export function snapshotOf(replica: Replica): Snapshot {
  const { objectFormat, head } = replica.intactMetadata();
  return { objectFormat, head, borrows: [replica.path], refs: new Map(replica.refs.values) };
}

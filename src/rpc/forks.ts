/** The streams that make a fork. */

import type { Address } from '../common/network.js';
import type { LfsPointer } from '../git/lfs-pointer.js';
import type { ObjectFormat, ObjectType } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { Read, State } from './state.js';

/** What a fork gets of its source, all of one generation. */
export interface ForkContents {
  generation: number;
  head: RefName;
  provisionalHead: boolean;
  refs: [RefName, string][];
  /** The values of those refs, sorted, and each once. */
  tips: [oid: string, type: ObjectType][];
  /** The source's LFS objects that those refs point to. */
  lfs: LfsPointer[];
  /** The keys of the shared packs that the source has, if it is a fork itself. */
  shared: string[];
}

/** A repository that a node takes objects from, and the nodes that it asks for them, in this order. */
export interface Source {
  repo: string;
  state: State;
  peers: { name: string; address: Address }[];
}

export interface StageFork extends Read, Pick<ForkContents, 'tips' | 'lfs' | 'shared'> {
  quarantine: string;
  objectFormat: ObjectFormat;
  source: Source;
}

export interface ForkStreams {
  /** Sends `begun` once the replica has the state, since the search for LFS pointers may take long. */
  describeFork: { request: Read & { globs?: string[]; maxRefs: number }; input: never; output: 'begun' | ForkContents };
  /** Puts a fork's objects into a quarantine. `bytes` is the size of its packs. */
  stageFork: { request: StageFork; input: never; output: { staged: []; bytes: number } };
  /**
   * Sends another node a pack of exactly what `tips` reach. It first names one of the `bases` that the tips reach in
   * full, or -1 if there is none, and leaves out what that base reaches.
   */
  reachableObjects: {
    request: Read & { tips: string[]; bases: string[][] };
    input: never;
    output: { base: number } | Buffer;
  };
}

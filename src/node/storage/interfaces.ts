/**
 * What the protocol needs from a node's disk. The classes in this folder implement these interfaces on real files, and
 * the simulator implements them in memory. Each method is documented on its class.
 */

import type { ObjectFormat } from '../../git/object-id.js';
import type { LfsFiles } from '../lfs/files.js';
import type { LfsIndex } from '../lfs/index-file.js';
import type { CheckedPack } from '../small-packs/checker.js';
import type { PendingObjects } from '../small-packs/pending-objects.js';
import type { Folder } from './folder.js';
import type { Journal } from './journal.js';
import type { Objects } from './objects.js';
import type { Packer } from './packer.js';
import type { RefFiles } from './ref-files.js';
import type { Scratch } from './scratch.js';

export type ReplicaJournal = Omit<Journal, 'clusterId' | 'join' | 'close'>;

export type ReplicaRefFiles = Omit<RefFiles, 'gitDir'>;

export type ReplicaObjects = Omit<Objects, 'reader' | 'pending' | 'finishDropping' | 'rest' | 'close'>;

/** The objects that a round brings with its vote, once the node has checked them itself. */
export interface RoundPack extends Pick<CheckedPack, 'pack' | 'bytes' | 'typeOf' | 'leadsTo'> {
  reachedBy(tips: Iterable<string>): Promise<RoundPack>;
}

export interface ReplicaPending extends Pick<PendingObjects, 'bytes' | 'reserve' | 'prepare' | 'flush' | 'clear'> {
  check(packs: Buffer[], format: ObjectFormat): Promise<RoundPack | string>;
  restore(pack: Buffer, format: ObjectFormat): Promise<RoundPack | undefined>;
  add(pack: RoundPack): void;
}

export type ReplicaPacker = Pick<Packer, keyof Packer>;

export type ReplicaLfsFiles = Omit<LfsFiles, 'gitDir' | 'read' | 'staged'>;

export type ScratchSpace = Pick<Scratch, 'jobs' | 'space' | 'withRepository'>;

export interface ReplicaFolder
  extends Omit<Folder, 'dir' | 'repo' | 'logger' | 'files' | 'objects' | 'pending' | 'packer' | 'lfs' | 'lfsIndex'> {
  readonly pending: ReplicaPending;
  readonly files: ReplicaRefFiles;
  readonly objects: ReplicaObjects;
  readonly packer: ReplicaPacker;
  readonly lfs: ReplicaLfsFiles;
  readonly lfsIndex: Pick<LfsIndex, keyof LfsIndex>;
}

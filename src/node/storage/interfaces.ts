/**
 * What the protocol needs from a node's disk. The classes in this folder implement these interfaces on real files, and
 * the simulator implements them in memory. Each method is documented on its class.
 */

import type { Folder } from './folder.js';
import type { Journal } from './journal.js';
import type { Objects } from './objects.js';
import type { Packer } from './packer.js';
import type { RefFiles } from './ref-files.js';
import type { Scratch } from './scratch.js';

export type ReplicaJournal = Omit<Journal, 'clusterId' | 'join' | 'close'>;

export type ReplicaRefFiles = Omit<RefFiles, 'gitDir' | 'objects'>;

export type ReplicaObjects = Omit<Objects, 'finishDropping' | 'close'>;

export type ReplicaPacker = Pick<Packer, keyof Packer>;

export type ScratchSpace = Pick<Scratch, 'jobs' | 'space' | 'withRepository'>;

export interface ReplicaFolder extends Omit<Folder, 'dir' | 'repo' | 'logger' | 'files' | 'objects' | 'packer'> {
  readonly files: ReplicaRefFiles;
  readonly objects: ReplicaObjects;
  readonly packer: ReplicaPacker;
}

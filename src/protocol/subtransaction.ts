import type { Protection } from '../api/types.js';
import type { ErrorBody } from '../common/errors.js';
import type { LfsPointer } from '../git/lfs-pointer.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { FormerName } from './former-names.js';
import type { LfsChange, LfsEffect } from './lfs-judge.js';
import type { LfsSummary } from './lfs-table.js';

export interface RefUpdate {
  ref: RefName;
  /** A full object ID, `HEAD`, a full ref name or a branch name. All zeros deletes. */
  new: string;
  /** An object ID. All zeros means that the ref must not exist; absent, that its value does not matter. */
  old?: string;
}

/** What a repository has beside its refs and HEAD. */
export interface Settings {
  name: string;
  deleted: boolean;
  protections: Protection[];
  /** The names of the nodes that are assigned a replica. */
  replicas: string[];
  /** Anyone may read it. It is absent until it is first set, so other repositories vote exactly as in release 0.1. */
  public?: boolean;
}

export const SETTINGS = ['name', 'deleted', 'protections', 'replicas', 'public'] as const;

/** A policy's `denyForce` and `denyDelete` for one of its globs. */
export interface PolicyProtection extends Protection {
  policy: string;
}

/** One all-or-nothing group of changes. */
export interface Subtransaction extends Partial<Settings> {
  updates: RefUpdate[];
  /** The quarantine that holds its new objects. */
  quarantine?: string;
  /** Whether it comes from a push, which may not delete the default branch. */
  push?: boolean;
  head?: { new: RefName; old?: RefName };
  /** Rules that hold for these updates beside the repository's own. The replicas do not keep them. */
  policyProtections?: PolicyProtection[];
  create?: ObjectFormat;
  /**
   * With `create`, this says that nobody has chosen `head`. Neither this field nor `formerNames` is part of an effect
   * or a vote, so a node of an older release may ignore them.
   */
  provisionalHead?: boolean;
  /** The repository's full list of former names afterwards. The nodes keep it so that a lost store can be rebuilt. */
  formerNames?: FormerName[];
  /** A subtransaction that changes the LFS table changes nothing else. */
  lfs?: LfsChange;
  /** With `create`: the LFS objects that a fork begins with. Their files are in the quarantine. */
  lfsObjects?: { objects: LfsPointer[]; time: number };
}

export interface AppliedUpdate {
  ref: RefName;
  old: string;
  new: string;
}

/** What an accepted subtransaction really changes. It leaves out whatever already had the value asked for. */
export interface Effect extends Partial<Settings> {
  updates: AppliedUpdate[];
  head?: RefName;
  /** With the digest of the table that results, so that the replicas vote on that too. */
  lfs?: LfsEffect & { digest?: string };
}

export type Verdict = { effect: Effect; refusal?: undefined } | { refusal: ErrorBody; effect?: undefined };

/** Stands for the verdict that a subtransaction has exactly the updates that it asks for, and no other effect. */
export const AS_ASKED = 0;

/** A verdict as it travels. Most verdicts of a push would only repeat the request. */
export type TerseVerdict = Verdict | typeof AS_ASKED;

export function toTerse(verdict: Verdict, { updates: asked }: Subtransaction): TerseVerdict {
  const { effect } = verdict;
  if (!effect || Object.keys(effect).length > 1 || effect.updates.length !== asked.length) return verdict;
  const isAsked = ({ ref, old, new: value }: AppliedUpdate, index: number): boolean =>
    ref === asked[index]?.ref && old === asked[index].old && value === asked[index].new;
  return effect.updates.every(isAsked) ? AS_ASKED : verdict;
}

export function isRefusal(verdict: TerseVerdict): boolean {
  return verdict !== AS_ASKED && verdict.refusal !== undefined;
}

export function fromTerse(verdict: TerseVerdict, { updates }: Subtransaction): Verdict {
  return verdict === AS_ASKED ? { effect: { updates: updates as AppliedUpdate[] } } : verdict;
}

/** All that a replica knows of its repository, beside the refs. It is enough to rebuild the store's row. */
export interface ReplicaMetadata extends Settings {
  generation: number;
  /** The ID of the round that decided `generation`. */
  round: string;
  checksum: string;
  objectFormat: ObjectFormat;
  head: RefName;
  /**
   * HEAD is provisional while this equals `generation`. An older release does not update it, so its rounds make HEAD
   * final.
   */
  provisionalAt?: number;
  /** The former names as of the last rename or deletion. Another repository may have taken some of them since. */
  formerNames?: FormerName[];
  /** Absent while the repository has no LFS object and no lock. */
  lfs?: LfsSummary;
}

export function changesSomething(effect: Effect | undefined): effect is Effect {
  if (!effect) return false;
  if (effect.lfs) return true;
  return effect.updates.length > 0 || effect.head !== undefined || SETTINGS.some((key) => key in effect);
}

import type { Protection } from '../api/types.js';
import type { ErrorBody } from '../common/errors.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import type { FormerName } from './former-names.js';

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
}

export const SETTINGS = ['name', 'deleted', 'protections', 'replicas'] as const;

/** One all-or-nothing group of changes. */
export interface Subtransaction extends Partial<Settings> {
  updates: RefUpdate[];
  /** The quarantine that holds its new objects. */
  quarantine?: string;
  /** A push may not delete the default branch. */
  push?: boolean;
  head?: { new: RefName; old?: RefName };
  create?: ObjectFormat;
  /** With `create`: nobody has chosen `head`. Like the next, it is in no effect and no vote, so a node may ignore it. */
  provisionalHead?: boolean;
  /** All that the repository has afterwards. The nodes keep them for a store that is lost. */
  formerNames?: FormerName[];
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
}

export type Verdict = { effect: Effect; refusal?: undefined } | { refusal: ErrorBody; effect?: undefined };

/** All that a replica knows of its repository, beside the refs. It is enough to rebuild the store's row. */
export interface ReplicaMetadata extends Settings {
  generation: number;
  /** The ID of the round that decided `generation`. */
  round: string;
  checksum: string;
  objectFormat: ObjectFormat;
  head: RefName;
  /** HEAD is provisional while this equals `generation`. So a round on a release that ignores it ends that. */
  provisionalAt?: number;
  /** As of the last rename or deletion. Another repository may have taken some of them since. */
  formerNames?: FormerName[];
}

export function changesSomething(effect: Effect | undefined): effect is Effect {
  if (!effect) return false;
  return effect.updates.length > 0 || effect.head !== undefined || SETTINGS.some((key) => key in effect);
}

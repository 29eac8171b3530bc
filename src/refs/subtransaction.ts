import type { ErrorBody } from '../common/errors.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';

export interface RefUpdate {
  ref: RefName;
  /** A full object ID, `HEAD`, a full ref name or a branch name. All zeros deletes. */
  new: string;
  /** An object ID. All zeros means that the ref must not exist; absent, that its value does not matter. */
  old?: string;
}

/** One all-or-nothing group of changes. */
export interface Subtransaction {
  updates: RefUpdate[];
  /** The quarantine that holds its new objects. */
  quarantine?: string;
  /** A push may not delete the default branch. */
  push?: boolean;
  head?: { new: RefName; old?: RefName };
  name?: string;
  create?: ObjectFormat;
  delete?: boolean;
}

export interface AppliedUpdate {
  ref: RefName;
  old: string;
  new: string;
}

/** What an accepted subtransaction really changes. It leaves out whatever already had the value asked for. */
export interface Effect {
  updates: AppliedUpdate[];
  head?: RefName;
  name?: string;
  delete?: boolean;
}

export type Verdict = { effect: Effect; refusal?: undefined } | { refusal: ErrorBody; effect?: undefined };

/** All that a replica knows of its repository, beside the refs. */
export interface Facts {
  generation: number;
  checksum: string;
  objectFormat: ObjectFormat;
  name: string;
  head: RefName;
  deleted: boolean;
}

export function changesSomething(effect: Effect | undefined): effect is Effect {
  if (!effect) return false;
  return effect.updates.length > 0 || effect.head !== undefined || effect.name !== undefined || effect.delete === true;
}

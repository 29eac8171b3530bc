import type { ErrorBody, ErrorCode } from '../common/errors.js';
import { isOid, isZeroOid, type ObjectFormat, type ObjectType, zeroOid } from '../git/object-id.js';
import { BRANCH_PREFIX, type RefName, refField, refToText } from '../git/ref-name.js';
import { Draft } from './draft.js';
import { checksumTerm, formatChecksum, NO_CHECKSUM, type RefChange, type RefTable } from './ref-table.js';
import type { AppliedUpdate, Effect, Facts, RefUpdate, Subtransaction, Verdict } from './subtransaction.js';

/** `shallow` is an object whose history the pushing clone lacks, as does the repository. */
export type ObjectKind = ObjectType | 'shallow';

/** Tells what a complete object is, in the repository or in the given quarantine. */
export type ObjectLookup = (oid: string, quarantine: string | undefined) => ObjectKind | undefined;

export function factsBeforeCreation(objectFormat: ObjectFormat): Facts {
  return { generation: 0, checksum: NO_CHECKSUM, objectFormat, name: '', head: '', deleted: false };
}

/** Judges a round's subtransactions in turn, each on top of those accepted before it. It does no I/O. */
export class Judge {
  readonly #draft: Draft;
  readonly #facts: Facts;
  readonly #zero: string;
  /** The values that this round has given to refs. Their objects may still be in another write's quarantine. */
  readonly #accepted = new Map<string, ObjectKind>();
  #checksum: bigint;

  constructor(refs: RefTable, facts: Facts) {
    this.#draft = new Draft(refs);
    this.#facts = { ...facts };
    this.#zero = zeroOid(facts.objectFormat);
    this.#checksum = BigInt(`0x${facts.checksum}`);
  }

  get checksum(): string {
    return formatChecksum(this.#checksum);
  }

  /** The repository as it will be if the round is decided. */
  result(): { facts: Facts; changes: RefChange[] } {
    const facts = { ...this.#facts, generation: this.#facts.generation + 1, checksum: this.checksum };
    return { facts, changes: this.#draft.changes() };
  }

  /** The objects that `judge` may ask about for this revision, beside those that the round itself brings. */
  candidates(revision: string): string[] {
    if (isZeroOid(revision)) return [];
    if (isOid(revision, this.#facts.objectFormat)) return [revision];
    return this.#namesFor(revision).flatMap((name) => this.#draft.get(name) ?? []);
  }

  judge(subtransaction: Subtransaction, lookUp: ObjectLookup): Verdict {
    const { head, name } = subtransaction;
    if (head?.old !== undefined && head.old !== this.#facts.head) {
      const [expected, actual] = [refToText(head.old), refToText(this.#facts.head)];
      return { refusal: refuse('conflict', 'stale', 'HEAD', `names ${actual}, not ${expected}`, { expected, actual }) };
    }
    const updates: AppliedUpdate[] = [];
    const kinds: [string, ObjectKind][] = [];
    for (const update of subtransaction.updates) {
      const checked = this.#check(update, subtransaction, lookUp);
      if ('code' in checked) return { refusal: checked };
      if (checked.old === checked.new) continue;
      updates.push({ ref: update.ref, old: checked.old, new: checked.new });
      if (checked.kind) kinds.push([checked.new, checked.kind]);
    }
    const refusal = this.#apply(updates);
    if (refusal) return { refusal };
    for (const [oid, kind] of kinds) this.#accepted.set(oid, kind);

    const effect: Effect = { updates };
    if (head && head.new !== this.#facts.head) {
      this.#checksum ^= checksumTerm('HEAD', this.#facts.head || undefined) ^ checksumTerm('HEAD', head.new);
      this.#facts.head = effect.head = head.new;
    }
    if (name !== undefined && name !== this.#facts.name) this.#facts.name = effect.name = name;
    if (subtransaction.delete) this.#facts.deleted = effect.delete = true;
    return { effect };
  }

  #check(
    { ref, old: expected, new: revision }: RefUpdate,
    { push, quarantine }: Subtransaction,
    lookUp: ObjectLookup,
  ): ErrorBody | { old: string; new: string; kind?: ObjectKind } {
    const actual = this.#draft.get(ref) ?? this.#zero;
    const deletes = isZeroOid(revision);
    const oid = deletes ? this.#zero : this.candidates(revision)[0];
    const kind = deletes || !oid ? undefined : (this.#accepted.get(oid) ?? lookUp(oid, quarantine));
    if (!oid || (!deletes && !kind)) {
      const shown = refToText(revision);
      const why = push ? 'missing necessary objects' : 'there is no such object or ref';
      return refuse('not_found', 'missing_object', ref, `cannot point at ${shown}: ${why}`, { revision: shown });
    }
    if (expected !== undefined && expected !== actual) {
      const is = actual === this.#zero ? 'does not exist' : `is at ${actual}`;
      const should = expected === this.#zero ? 'not to exist' : `to be at ${expected}`;
      return refuse('conflict', 'stale', ref, `${is}, but was expected ${should}`, { expected, actual });
    }
    if (kind === 'shallow') return refuse('invalid', 'shallow', ref, 'lacks history: shallow update not allowed');
    if (kind && kind !== 'commit' && ref.startsWith(BRANCH_PREFIX)) {
      return refuse('invalid', 'not_a_commit', ref, `is a branch, and ${oid} is a ${kind}, not a commit`);
    }
    if (deletes && push && ref === this.#facts.head) {
      return refuse('forbidden', 'default_branch', ref, 'is the default branch, which a push may not delete');
    }
    return { old: actual, new: oid, kind };
  }

  /** Names are checked once all updates are in, so one subtransaction may replace `a` with `a/b`. */
  #apply(updates: AppliedUpdate[]): ErrorBody | undefined {
    const value = (oid: string): string | undefined => (oid === this.#zero ? undefined : oid);
    for (const update of updates) this.#draft.set(update.ref, value(update.new));
    for (const { ref, old } of updates) {
      const obstacle = old === this.#zero ? this.#draft.obstacleTo(ref) : undefined;
      if (obstacle === undefined) continue;
      for (const update of updates) this.#draft.set(update.ref, value(update.old));
      return refuse('conflict', 'name_clash', ref, `cannot be created while ${refToText(obstacle)} exists`);
    }
    for (const update of updates) {
      this.#checksum ^= checksumTerm(update.ref, value(update.old)) ^ checksumTerm(update.ref, value(update.new));
    }
    return undefined;
  }

  /** A tag never shadows a branch. */
  #namesFor(revision: string): RefName[] {
    return revision === 'HEAD' ? [this.#facts.head] : [revision, BRANCH_PREFIX + revision];
  }
}

function refuse(code: ErrorCode, reason: string, ref: RefName, what: string, details?: object): ErrorBody {
  return { code, message: `${refToText(ref)} ${what}`, reason, ...refField(ref), ...details };
}

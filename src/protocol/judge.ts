import type { Protection } from '../api/types.js';
import type { RefReason } from '../common/error-reasons.js';
import type { ErrorBody, ErrorCode } from '../common/errors.js';
import { matchesGlob } from '../common/glob.js';
import { Slices } from '../common/slices.js';
import { isOid, isZeroOid, type ObjectFormat, type ObjectType, zeroOid } from '../git/object-id.js';
import { BRANCH_PREFIX, type RefName, refField, refFromText, refToText } from '../git/ref-name.js';
import { Draft } from './draft.js';
import { type LfsChange, LfsJudge } from './lfs-judge.js';
import { type LfsEntry, LfsTable } from './lfs-table.js';
import { hasProvisionalHead, isProvisionalAfter } from './provisional-head.js';
import { checksumTerm, formatChecksum, NO_CHECKSUM, type RefChange, type RefTable } from './ref-table.js';
import {
  type AppliedUpdate,
  type Effect,
  type PolicyProtection,
  type RefUpdate,
  type ReplicaMetadata,
  SETTINGS,
  type Subtransaction,
  type Verdict,
} from './subtransaction.js';

/** `shallow` marks an object whose history is incomplete in both the pushing clone and the repository. */
export type ObjectKind = ObjectType | 'shallow';

/** Returns the kind of an object in the repository or in the given quarantine, or undefined if it is in neither. */
export type ObjectLookup = (oid: string, quarantine: string | undefined) => ObjectKind | undefined;

/** Whether the commit `from` is an ancestor of `to`. The judge asks only about pairs that `Judge.moves` has listed. */
export type Ancestry = (from: string, to: string) => boolean;

export function metadataBeforeCreation(objectFormat: ObjectFormat): ReplicaMetadata {
  const settings = { name: '', deleted: false, protections: [], replicas: [] };
  return { generation: 0, round: '', checksum: NO_CHECKSUM, objectFormat, head: '', ...settings };
}

/**
 * Judges a round's subtransactions in turn, each on top of the accepted subtransactions before it. It does no I/O, and
 * waits only to let other work run. Each call must have ended before the next begins.
 */
export class Judge {
  readonly #draft: Draft;
  readonly #metadata: ReplicaMetadata;
  readonly #zero: string;
  /** The values that this round has given to refs. Their objects may still be in another write's quarantine. */
  readonly #accepted = new Map<string, ObjectKind>();
  readonly #lfsTable: LfsTable;
  #lfs?: LfsJudge;
  #checksum: bigint;
  #provisionalHead: boolean;

  constructor(refs: RefTable, metadata: ReplicaMetadata, lfs = LfsTable.EMPTY) {
    this.#lfsTable = lfs;
    this.#draft = new Draft(refs);
    this.#metadata = { ...metadata };
    this.#zero = zeroOid(metadata.objectFormat);
    this.#checksum = BigInt(`0x${metadata.checksum}`);
    this.#provisionalHead = hasProvisionalHead(metadata);
  }

  get checksum(): string {
    return formatChecksum(this.#checksum);
  }

  /** The repository as it will be if the round is decided. */
  async result(
    round: string,
  ): Promise<{ metadata: ReplicaMetadata; changes: RefChange[]; passed?: string[]; lfs?: LfsEntry[] }> {
    const metadata = { ...this.#metadata, generation: this.#metadata.generation + 1, round, checksum: this.checksum };
    metadata.provisionalAt = this.#provisionalHead ? metadata.generation : undefined;
    const slices = new Slices();
    const lasting = new Set<string | null>();
    const changes = await slices.map(this.#draft.changes(), (change) => {
      lasting.add(change[1]);
      return change;
    });
    const passed: string[] = [];
    await slices.forEach(this.#accepted.keys(), (oid) => lasting.has(oid) || passed.push(oid));
    const lfs = this.#lfs && { lfs: this.#lfs.changes };
    return passed.length > 0 ? { metadata, changes, passed, ...lfs } : { metadata, changes, ...lfs };
  }

  /** The object IDs that a revision may stand for, best first. The caller looks them up before it calls `judge`. */
  candidates(revision: string): string[] {
    if (isZeroOid(revision)) return [];
    if (isOid(revision, this.#metadata.objectFormat)) return [revision];
    return this.#namesFor(revision).flatMap((name) => this.#draft.get(name) ?? []);
  }

  /** The updates of protected refs that are allowed only as fast-forwards, given the subtransactions judged so far. */
  async moves(
    { updates, policyProtections }: Subtransaction,
    slices = new Slices(),
  ): Promise<[from: string, to: string][]> {
    const moves: [string, string][] = [];
    if (this.#metadata.protections.length === 0 && !policyProtections) return moves;
    await slices.forEach(updates, ({ ref, new: revision }) => {
      const [from, to] = [this.#draft.get(ref), this.candidates(revision)[0]];
      if (from && to && from !== to && this.#ruleAgainst('allowForce', ref, policyProtections)) moves.push([from, to]);
    });
    return moves;
  }

  async judge(
    subtransaction: Subtransaction,
    lookUp: ObjectLookup,
    isAncestor: Ancestry = () => false,
    slices = new Slices(),
  ): Promise<Verdict> {
    const { head, lfs } = subtransaction;
    if (lfs) return this.#judgeLfs(lfs);
    if (head?.old !== undefined && head.old !== this.#metadata.head) {
      const [expected, actual] = [refToText(head.old), refToText(this.#metadata.head)];
      return {
        refusal: refuse('conflict', 'HEAD', `names ${actual}, not ${expected}`, { reason: 'stale', expected, actual }),
      };
    }
    const updates: AppliedUpdate[] = [];
    const kinds = new Map<string, ObjectKind>();
    for (const update of subtransaction.updates) {
      if (slices.due) await slices.pause();
      const checked = this.#check(update, subtransaction, lookUp);
      if ('code' in checked) return { refusal: checked };
      if (checked.old === checked.new) continue;
      const breach = this.#breach(update.ref, checked, subtransaction, isAncestor);
      if (breach) return { refusal: breach };
      updates.push({ ref: update.ref, old: checked.old, new: checked.new });
      if (checked.kind) kinds.set(checked.new, checked.kind);
    }
    const refusal = await this.#apply(updates, slices);
    if (refusal) return { refusal };
    await slices.forEach(kinds, ([oid, kind]) => this.#accepted.set(oid, kind));

    // A copy has no spare room, which would add up over the many verdicts of a large push.
    const effect: Effect = { updates: updates.slice() };
    if (head && head.new !== this.#metadata.head) {
      this.#checksum ^= checksumTerm('HEAD', this.#metadata.head || undefined) ^ checksumTerm('HEAD', head.new);
      this.#metadata.head = effect.head = head.new;
    }
    for (const key of SETTINGS) {
      const value = subtransaction[key];
      if (value === undefined || JSON.stringify(value) === JSON.stringify(this.#metadata[key] ?? false)) continue;
      for (const target of [this.#metadata, effect]) Object.assign(target, { [key]: value });
    }
    this.#provisionalHead = isProvisionalAfter(this.#provisionalHead, subtransaction);
    if (subtransaction.formerNames) this.#metadata.formerNames = subtransaction.formerNames;
    if (subtransaction.lfsObjects) effect.lfs = await this.#addLfsObjects(subtransaction.lfsObjects, slices);
    return { effect };
  }

  /** The effect has only the digest, since it would otherwise repeat every object. */
  async #addLfsObjects(
    { objects, time }: NonNullable<Subtransaction['lfsObjects']>,
    slices: Slices,
  ): Promise<Effect['lfs']> {
    const judge = new LfsJudge(this.#lfsTable);
    this.#lfs = judge;
    await slices.forEach(objects, (add) => judge.judge({ add, staged: '', time }));
    this.#metadata.lfs = judge.summary;
    return { digest: judge.summary?.digest };
  }

  #judgeLfs(change: LfsChange): Verdict {
    this.#lfs ??= new LfsJudge(this.#lfsTable);
    const outcome = this.#lfs.judge(change);
    if (!outcome) return { effect: { updates: [] } };
    if ('code' in outcome) return { refusal: outcome };
    this.#metadata.lfs = this.#lfs.summary;
    return { effect: { updates: [], lfs: { ...outcome, digest: this.#metadata.lfs?.digest } } };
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
      return refuse('not_found', ref, `cannot point at ${shown}: ${why}`, {
        reason: 'missing_object',
        revision: shown,
      });
    }
    if (expected !== undefined && expected !== actual) {
      const is = actual === this.#zero ? 'does not exist' : `is at ${actual}`;
      const should = expected === this.#zero ? 'not to exist' : `to be at ${expected}`;
      return refuse('conflict', ref, `${is}, but was expected ${should}`, { reason: 'stale', expected, actual });
    }
    if (kind === 'shallow')
      return refuse('invalid', ref, 'lacks history: shallow update not allowed', { reason: 'shallow' });
    if (kind && kind !== 'commit' && ref.startsWith(BRANCH_PREFIX)) {
      return refuse('invalid', ref, `is a branch, and ${oid} is a ${kind}, not a commit`, { reason: 'not_a_commit' });
    }
    if (deletes && push && ref === this.#metadata.head) {
      return refuse('forbidden', ref, 'is the default branch, which a push may not delete', {
        reason: 'default_branch',
      });
    }
    return { old: actual, new: oid, kind };
  }

  /** Returns a refusal if the change breaks a protection rule. As in Git, any change of a tag counts as forced. */
  #breach(
    ref: RefName,
    change: { old: string; new: string },
    { policyProtections }: Subtransaction,
    isAncestor: Ancestry,
  ): ErrorBody | undefined {
    if (change.old === this.#zero) return undefined;
    const deletes = change.new === this.#zero;
    const rule = this.#ruleAgainst(deletes ? 'allowDelete' : 'allowForce', ref, policyProtections);
    if (!rule || (!deletes && !ref.startsWith('refs/tags/') && isAncestor(change.old, change.new))) return undefined;
    const { pattern, policy } = rule;
    const by = policy === undefined ? `the rule ${pattern}` : `the policy ${policy}`;
    const what = `is protected by ${by}, and may not be ${deletes ? 'deleted' : 'forced'}`;
    const refusal = refuse('protected', ref, what, { reason: deletes ? 'deletion' : 'force', pattern });
    if (policy === undefined) return refusal;
    if (deletes) return { ...refusal, policy, rule: 'denyDelete' };
    return {
      ...refusal,
      message: `${refusal.message} to ${change.new}`,
      policy,
      rule: 'denyForce',
      commit: change.new,
    };
  }

  /** Returns a rule that forbids the action. One such rule is enough, whatever other rules allow. */
  #ruleAgainst(
    act: 'allowForce' | 'allowDelete',
    ref: RefName,
    ofPolicies: PolicyProtection[] = [],
  ): (Protection & { policy?: string }) | undefined {
    const forbids = (rule: Protection): boolean => !rule[act] && matchesGlob(refFromText(rule.pattern), ref);
    return ofPolicies.find(forbids) ?? this.#metadata.protections.find(forbids);
  }

  /** Names are checked once all updates are in, so one subtransaction may replace `a` with `a/b`. */
  async #apply(updates: AppliedUpdate[], slices: Slices): Promise<ErrorBody | undefined> {
    const value = (oid: string): string | undefined => (oid === this.#zero ? undefined : oid);
    await slices.forEach(updates, (update) => this.#draft.set(update.ref, value(update.new)));
    for (const { ref, old } of updates) {
      if (slices.due) await slices.pause();
      const obstacle = old === this.#zero ? this.#draft.obstacleTo(ref) : undefined;
      if (obstacle === undefined) continue;
      await slices.forEach(updates, (update) => this.#draft.set(update.ref, value(update.old)));
      return refuse('conflict', ref, `cannot be created while ${refToText(obstacle)} exists`, { reason: 'name_clash' });
    }
    for (const update of updates) {
      if (slices.due) await slices.pause();
      this.#checksum ^= checksumTerm(update.ref, value(update.old)) ^ checksumTerm(update.ref, value(update.new));
    }
    return undefined;
  }

  /** The refs that a revision may name. A short name is only tried as a branch, so a tag never shadows a branch. */
  #namesFor(revision: string): RefName[] {
    return revision === 'HEAD' ? [this.#metadata.head] : [revision, BRANCH_PREFIX + revision];
  }
}

/** The order of a refusal's fields is part of the vote's digest, so it must be the same in every release. */
function refuse(code: ErrorCode, ref: RefName, what: string, why: RefReason): ErrorBody {
  return Object.assign({ code, message: `${refToText(ref)} ${what}`, reason: why.reason }, refField(ref), why);
}

import type { Logger } from 'pino';
import { Slices } from '../../common/slices.js';
import { isOid, isZeroOid } from '../../git/object-id.js';
import { isGitRefusal, runGit } from '../../git/run.js';
import type { Judge, ObjectLookup } from '../../protocol/judge.js';
import type { Verdict } from '../../protocol/subtransaction.js';
import { INLINE, type Proposal } from '../../rpc/contract.js';
import type { RoundPack } from '../storage/interfaces.js';
import { borrowing } from '../storage/scratch.js';
import type { RoundObjects } from '../transaction/ballot.js';
import type { Replica } from '../transaction/replica.js';
import type { PackChecks } from './pack-checks.js';
import type { Quarantine, Quarantines } from './quarantine.js';

export interface IncomingObjectsDeps {
  quarantines: Quarantines;
  packChecks: PackChecks;
  onPacksAdded(repo: string): void;
  /** Called for each round that brings small packs, with the reason if Git had to be asked about them. */
  onChecked(repo: string, undecided: string | undefined): void;
  logger: Logger;
}

/** The new objects of one round: the staged quarantines that it names, and the small packs that came with its vote. */
export class IncomingObjects implements RoundObjects {
  mustBeStaged = false;
  /** The packs that came with the vote, if the node could check them itself. */
  #checked?: RoundPack;
  /** The same packs, if Git has been asked. */
  #inline?: Quarantine;
  #releaseIndexer?: () => Promise<void>;

  constructor(
    readonly deps: IncomingObjectsDeps,
    readonly replica: Replica,
    readonly proposal: Proposal,
  ) {}

  async lookUp(judge: Judge): Promise<ObjectLookup> {
    await this.#checkInline();
    for (const quarantine of this.#quarantines()) await quarantine.recheck();
    const staged: ObjectLookup = (oid, id) =>
      id === INLINE && this.#checked ? this.#checked.typeOf(oid) : this.#quarantine(id)?.kinds.get(oid);
    const slices = new Slices();
    const wanted = new Set<string>();
    for (const { updates, quarantine } of this.proposal.subtransactions) {
      for (const update of updates) {
        for (const oid of judge.candidates(update.new)) if (!staged(oid, quarantine)) wanted.add(oid);
        if (slices.due) await slices.pause();
      }
    }
    const present = await this.replica.objects.types(wanted);
    return (oid, id) => present.get(oid) ?? staged(oid, id);
  }

  async isAncestor(from: string, to: string): Promise<boolean> {
    if (this.#checked?.leadsTo(to, from)) return true;
    await this.replica.flush();
    if (this.#checked && !this.#inline) await this.#indexInline();
    if (this.#checked && this.mustBeStaged) throw new Error('Git refuses a pack that the node has accepted');
    const env = borrowing(this.#quarantines().map((quarantine) => quarantine.gitDir));
    try {
      await runGit({ args: ['merge-base', '--is-ancestor', from, to], gitDir: this.replica.path, env });
      return true;
    } catch (error) {
      if (!isGitRefusal(error) || (error.exit.code !== 1 && !/Not a valid commit name/.test(error.message)))
        throw error;
      // If a quarantine has gone meanwhile, this throws, so that the node withdraws instead of voting against the
      // write.
      this.#quarantines();
      return false;
    }
  }

  async moveIn(verdicts: Verdict[]): Promise<RoundPack | undefined> {
    const slices = new Slices();
    const sources = new Map<string, { accepted: Set<string>; noneRefused: boolean }>();
    for (const [index, { quarantine }] of this.proposal.subtransactions.entries()) {
      if (!quarantine) continue;
      const source = sources.get(quarantine) ?? { accepted: new Set(), noneRefused: true };
      const effect = verdicts[index]?.effect;
      source.noneRefused &&= effect !== undefined;
      await slices.forEach(effect?.updates ?? [], (update) => isZeroOid(update.new) || source.accepted.add(update.new));
      sources.set(quarantine, source);
    }
    let kept: RoundPack | undefined;
    for (const [id, { accepted, noneRefused }] of sources) {
      if (id === INLINE && this.#checked) kept = await this.#acceptedPart(this.#checked, accepted, noneRefused);
      else await this.#quarantine(id)?.moveIn(accepted, noneRefused);
    }
    if (sources.size > 0) this.deps.onPacksAdded(this.replica.id);
    return kept;
  }

  /** Chooses the same objects as `Quarantine.moveIn`. */
  async #acceptedPart(pack: RoundPack, accepted: Set<string>, noneRefused: boolean): Promise<RoundPack | undefined> {
    const brought = (await this.#inlineTips()).filter((oid) => pack.typeOf(oid));
    const tips = brought.filter((oid) => accepted.has(oid));
    if (tips.length === 0) return undefined;
    return noneRefused && tips.length === brought.length ? pack : pack.reachedBy(tips);
  }

  release(): void {
    this.replica.pending.reserve(0);
    this.#releaseIndexer?.().catch((error: unknown) =>
      this.deps.logger.warn({ err: error }, "could not empty a pack indexer's folder"),
    );
    this.#releaseIndexer = undefined;
  }

  #quarantine(id: string | undefined): Quarantine | undefined {
    if (id === undefined) return undefined;
    return id === INLINE ? this.#inline : this.deps.quarantines.get(id, this.replica);
  }

  #quarantines(): Quarantine[] {
    const ids = new Set(this.proposal.subtransactions.map((subtransaction) => subtransaction.quarantine));
    return [...ids].flatMap((id) => this.#quarantine(id) ?? []);
  }

  /** The values that the writes with small packs give to refs. */
  async #inlineTips(): Promise<string[]> {
    const { objectFormat } = this.replica.intactMetadata();
    const slices = new Slices();
    const tips = new Set<string>();
    for (const { quarantine, updates } of this.proposal.subtransactions) {
      if (quarantine === INLINE)
        await slices.forEach(updates, (update) => isOid(update.new, objectFormat) && tips.add(update.new));
    }
    return [...tips];
  }

  async #checkInline(): Promise<void> {
    const { replica, proposal, deps } = this;
    if (!proposal.inline) return;
    const { packs } = proposal.inline;
    const checked = await replica.pending.check(packs, replica.intactMetadata().objectFormat);
    deps.onChecked(replica.id, typeof checked === 'string' ? checked : undefined);
    if (typeof checked === 'string') await this.#indexInline();
    else this.#checked = checked;
  }

  /** Has Git put the packs that came with the vote into a quarantine that serves only this round. */
  async #indexInline(): Promise<void> {
    const { replica, proposal, deps } = this;
    if (!proposal.inline) return;
    await replica.flush();
    const onAcquired = (release: () => Promise<void>): void => {
      this.#releaseIndexer = release;
    };
    const quarantine = await deps.packChecks.checkInline(
      replica,
      proposal.inline,
      await this.#inlineTips(),
      onAcquired,
    );
    this.mustBeStaged = quarantine === 'refused';
    if (quarantine === 'refused' || quarantine === 'empty') return;
    quarantine.isForOneRound = true;
    quarantine.content = 'closed';
    this.#inline = quarantine;
  }
}

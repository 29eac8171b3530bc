/** Keeps writes within the quotas of the policies that bind their repository. */

import type { Quotas as QuotaRules } from '../../api/policies.js';
import { deferred } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { formatSize } from '../../common/format-size.js';
import { FreshReads } from '../../common/fresh-reads.js';
import { matchesGlob, rangesOf, stemOf } from '../../common/glob.js';
import type { Policy } from '../../store/policies.js';
import { type RepositoryRecord, type Store, totalBytes } from '../../store/store.js';
import { addSums, NO_USAGE, type Sums } from '../../store/usage.js';
import type { Write } from '../write/write.js';
import { policiesFor } from './matching.js';

const RULES = ['maxRepositorySize', 'maxTotalSize', 'maxRepositories'] as const;

export function hasQuota(policy: QuotaRules): boolean {
  return RULES.some((rule) => policy[rule] !== undefined);
}

export interface Growth {
  /** Of Git objects and of LFS objects. */
  bytes: number;
  /** The name that the write creates, restores or renames the repository under. */
  name?: string;
}

export function growthOf({ bytes = 0, subtransactions: [first] }: Write): Growth {
  const objects = first?.lfs && 'add' in first.lfs ? [first.lfs.add] : (first?.lfsObjects?.objects ?? []);
  return { bytes: objects.reduce((sum, { size }) => sum + size, bytes), name: first?.name };
}

/** What a write takes of one quota. */
interface Demand {
  policy: Policy;
  rule: keyof QuotaRules;
  limit: number;
  amount: number;
  /** Equal for the writes that draw on the same room. */
  key: string;
  /** The repository is not under the policy yet, so all of it counts as new. */
  isEntering: boolean;
}

interface Admitted {
  amounts: Map<string, number>;
  ended: Promise<void>;
}

export class Quotas {
  /** The writes under a quota that have not ended, oldest first. The store does not count them yet. */
  readonly #underWay = new Set<Admitted>();
  readonly #sums = new FreshReads((globs) => sumOfGlobs(this.deps.store, JSON.parse(globs)));

  constructor(readonly deps: { store: Store }) {}

  /** Throws if the growth does not fit now. It lets a write be refused before its bytes have travelled. */
  async require(record: RepositoryRecord, growth: Growth): Promise<void> {
    for (const demand of await this.#demandsOf(record, growth))
      requireFit(record, demand, await this.#used(record, demand));
  }

  /** How many bytes the repository may still gain, and the error for a write of more. Undefined without a quota. */
  async room(record: RepositoryRecord): Promise<{ bytes: number; refusal: ComitiaError } | undefined> {
    let least: { bytes: number; refusal: ComitiaError } | undefined;
    for (const demand of await this.#demandsOf(record, { bytes: 1, name: record.name })) {
      const used = await this.#used(record, demand);
      const isCount = demand.rule === 'maxRepositories';
      const bytes = Math.max(0, demand.limit - used);
      if (isCount ? bytes > 0 : least && least.bytes <= bytes) continue;
      least = { bytes, refusal: exceeded(record, { ...demand, amount: bytes + 1 }, used) };
    }
    return least;
  }

  /**
   * Runs `write` if the growth fits. A write that fits only if some earlier one fails waits to see. So the writes
   * through one coordinator never pass a quota together, and none is refused for a write that came to nothing.
   */
  async within<T>(
    record: RepositoryRecord,
    growth: Growth,
    write: () => Promise<T>,
    onRefusal: () => void,
  ): Promise<T> {
    const demands = await this.#demandsOf(record, growth);
    if (demands.length === 0) return write();
    const ended = deferred();
    const own = { amounts: new Map(demands.map(({ key, amount }) => [key, amount])), ended: ended.promise };
    let earlier = [...this.#underWay];
    this.#underWay.add(own);
    try {
      for (;;) {
        // An earlier write is listed before the store is read, so it is counted at least once.
        earlier = earlier.filter((other) => this.#underWay.has(other));
        const uses = await Promise.all(demands.map((demand) => this.#used(record, demand)));
        const rivals = demands.flatMap((demand, index) => {
          const used = uses[index] as number;
          if (used + demand.amount > demand.limit) onRefusal();
          requireFit(record, demand, used);
          const sharing = earlier.filter(({ amounts }) => amounts.has(demand.key));
          const promised = sharing.reduce((sum, { amounts }) => sum + (amounts.get(demand.key) ?? 0), 0);
          return used + promised + demand.amount > demand.limit ? sharing : [];
        });
        if (rivals.length === 0) return await write();
        await Promise.race(rivals.map((rival) => rival.ended));
      }
    } finally {
      this.#underWay.delete(own);
      ended.resolve();
    }
  }

  /** A write that adds nothing makes no demand, so deleting works however far a quota has been passed. */
  async #demandsOf(record: RepositoryRecord, { bytes, name }: Growth): Promise<Demand[]> {
    if (bytes === 0 && name === undefined) return [];
    const all = await this.deps.store.policies.asOf(record);
    const isLive = record.generation > 0 && record.deletedAt === null;
    const before = isLive ? await policiesFor(all, record.name) : [];
    return (await policiesFor(all, name ?? record.name)).flatMap((policy) => {
      const isEntering = !before.includes(policy);
      return RULES.flatMap((rule) => {
        const limit = policy[rule];
        const amount = rule === 'maxRepositories' ? Number(isEntering) : bytes + (isEntering ? totalBytes(record) : 0);
        const key = `${policy.id} ${rule} ${rule === 'maxRepositorySize' ? record.id : ''}`;
        return limit === undefined || amount === 0 ? [] : { policy, rule, limit, amount, key, isEntering };
      });
    });
  }

  async #used(record: RepositoryRecord, { policy, rule, isEntering }: Demand): Promise<number> {
    if (rule === 'maxRepositorySize')
      return isEntering ? 0 : totalBytes((await this.deps.store.byId(record.id)) ?? record);
    const { repositories, git, lfs } = await this.#sums.get(JSON.stringify(policy.repos));
    return rule === 'maxRepositories' ? repositories : git + lfs;
  }
}

/**
 * Adds up the live repositories that match any of the globs, among those whose names have `prefix`. The database does
 * the adding wherever a glob takes in a whole range of names.
 */
export async function sumOfGlobs(store: Store, globs: string[], prefix = ''): Promise<Sums> {
  const nested = rangesOf(globs, prefix);
  const ranges = nested.filter((range) => !nested.some((other) => other !== range && range.startsWith(other)));
  const isMatched = ({ name }: { name: string }): boolean => globs.some((glob) => matchesGlob(glob, name));
  let sums = NO_USAGE;
  for (const range of ranges) {
    const isWhole = globs.some((glob) => glob === `${stemOf(glob)}**` && range.startsWith(stemOf(glob)));
    sums = addSums(sums, await store.usage.sum(range, isWhole ? undefined : isMatched));
  }
  return sums;
}

function requireFit(record: RepositoryRecord, demand: Demand, used: number): void {
  if (used + demand.amount > demand.limit) throw exceeded(record, demand, used);
}

function exceeded(record: RepositoryRecord, { policy, rule, limit, amount }: Demand, used: number): ComitiaError {
  const whose = rule === 'maxTotalSize' ? 'its repositories together' : record.name;
  const why =
    rule === 'maxRepositories'
      ? `allows ${limit} repositories (${rule}), and there are ${used}`
      : `allows ${whose} ${formatSize(limit)} (${rule}), of which ${formatSize(used)} are used, and this write needs more than the ${formatSize(Math.max(0, limit - used))} that are left`;
  const details = { policy: policy.name, rule, limit, used, needed: amount };
  return new ComitiaError('quota_exceeded', `the policy ${policy.name} ${why}`, details);
}

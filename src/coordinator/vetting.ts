import type { Logger } from 'pino';
import { deferred, ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import type { Report } from '../rpc/contract.js';
import type { RepositoryRecord, Store } from '../store/store.js';
import { type Cluster, majorityOf } from './cluster.js';

const REMEMBERED = 100_000;

/**
 * Guards against a store that has lost decisions, as one restored from a backup has. Such a repository is not served,
 * so that no replica is rolled back and no reader sees an old state.
 */
export class Vetting {
  readonly #vetted = new Set<string>();
  readonly #halted = new Map<string, ComitiaError>();

  constructor(
    readonly store: Store,
    readonly cluster: Cluster,
    readonly logger: Logger,
  ) {}

  /** Throws if the repository must not be served. It asks the replicas until it has once heard from a majority. */
  async check(id: string, replicas: string[]): Promise<void> {
    if (!this.#vetted.has(id)) await this.#ask(id, replicas);
    const halted = this.#halted.get(id);
    if (halted) throw halted;
  }

  /** For a repository that this coordinator is creating. */
  trust(id: string): void {
    if (this.#vetted.size >= REMEMBERED) this.#vetted.clear();
    this.#vetted.add(id);
  }

  /** Whether the replica has got further than the store. Only a read of the store made after the report can tell. */
  async findsAhead(
    record: Pick<RepositoryRecord, 'id' | 'generation'>,
    node: string,
    report: Report,
  ): Promise<boolean> {
    if (report.generation <= record.generation) return false;
    const generation = (await this.store.byId(record.id))?.generation ?? 0;
    if (report.generation <= generation) return false;
    if (!this.#halted.has(record.id)) {
      const message =
        `the store has lost writes: it has generation ${generation} of this repository, and ${node} has ${report.generation}. ` +
        'The repository is not served until the coordinator is started on a store that has them';
      this.logger.error({ repo: record.id, node }, message);
      this.#halted.set(record.id, new ComitiaError('unavailable', message));
    }
    return true;
  }

  /** An acknowledged write is committed on a majority, so any majority of intact replicas has a witness. */
  async #ask(id: string, replicas: string[]): Promise<void> {
    const enough = deferred();
    let witnesses = 0;
    const ask = async (name: string): Promise<void> => {
      const [report] =
        (await this.cluster
          .node(name)
          .call('inventory', { repos: [id] })
          .catch(ignore)) ?? [];
      if (!report || report.condition === 'missing') return;
      await this.findsAhead({ id, generation: 0 }, name, report);
      if (++witnesses < majorityOf(replicas.length)) return;
      this.trust(id);
      enough.resolve();
    };
    await Promise.race([enough.promise, Promise.all(replicas.map(ask))]);
  }
}

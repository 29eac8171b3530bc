import { onAbort } from '../../common/async.js';
import { addedBy } from '../../git/pack.js';
import type { Read, Staged } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { Spool } from './spool.js';
import { Staging, type StagingDeps } from './staging.js';

export interface StagedPackDeps extends StagingDeps {
  fsckIgnore: string[];
}

export interface PackContents {
  /** The object IDs that the write sets refs to. */
  tips: string[];
  shallow: string[];
  requestId?: string;
}

/** A pack that each replica is sent, and has Git check. */
export class StagedPack extends Staging {
  /** The one replica whose progress messages are passed on to the client. */
  #reporter?: NodeLink;

  constructor(
    override readonly deps: StagedPackDeps,
    record: RepositoryRecord,
    readonly spool: Spool,
    readonly contents: PackContents,
    readonly onProgress: (text: string) => void,
  ) {
    super(deps, record);
    spool.refCount.retain();
    onAbort(this.ended, () => spool.refCount.release());
  }

  get bytes(): number {
    return addedBy(this.spool.bytes);
  }

  /** Resolves once a quorum has indexed the pack. */
  stage(signal?: AbortSignal): Promise<Staged> {
    return this.stageOnQuorum(signal, this.spool.filled);
  }

  protected async *open(node: NodeLink, read: Read): AsyncGenerator<Staged> {
    const { ended, spool } = this;
    const { objectFormat } = this.record;
    const request = { ...read, quarantine: this.id, objectFormat, fsckIgnore: this.deps.fsckIgnore, ...this.contents };
    await spool.worthStaging(ended);
    for await (const message of node.stream('stage', request, spool.read(ended), ended)) {
      if ('staged' in message) {
        yield message;
      } else {
        this.#reporter ??= node;
        if (this.#reporter === node) this.onProgress(message.progress);
      }
    }
  }
}

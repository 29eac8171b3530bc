import type { Read, Staged } from '../../rpc/contract.js';
import type { StageFork } from '../../rpc/forks.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { NodeLink } from '../cluster/node-link.js';
import { sourceFor } from './source.js';
import { Staging, type StagingDeps } from './staging.js';

/** The objects that a fork begins with. Each of its nodes gets them by itself, so none pass through the coordinator. */
export class StagedFork extends Staging {
  bytes = 0;

  constructor(
    deps: StagingDeps,
    fork: RepositoryRecord,
    readonly source: RepositoryRecord,
    readonly contents: Pick<StageFork, 'tips' | 'lfs' | 'shared' | 'requestId'>,
  ) {
    super(deps, fork);
  }

  stage(): Promise<Staged> {
    return this.stageOnQuorum();
  }

  protected async *open(node: NodeLink, read: Read): AsyncGenerator<Staged> {
    const source = sourceFor(this.deps.cluster, this.source, node.name);
    const request = { ...read, ...this.contents, quarantine: this.id, objectFormat: this.record.objectFormat, source };
    for await (const message of node.stream('stageFork', request, [], this.ended)) {
      this.bytes ||= message.bytes;
      yield message;
    }
  }
}

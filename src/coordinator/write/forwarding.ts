import { randomUUID } from 'node:crypto';
import { atMost, ignore, RefCount } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import type { State } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { Addressed, PeerCalls, PeerChannel } from '../cluster/peer-contract.js';
import type { Peers } from '../cluster/peers.js';
import type { ReadDeps } from '../read/routing.js';
import { resolveForwarded } from './lost-answers.js';
import { Redirect } from './term.js';
import type { Attachment, Write, WriteResult } from './write.js';
import type { Writer } from './writer.js';
import type { Writers } from './writers.js';

/** After these errors the write is tried again on this coordinator, since the writer may be cut off from the nodes. */
const RETRY_LOCALLY = new Set(['no_quorum', 'unavailable']);
const LAST_ANSWERS_MS = 5000;

export interface ForwardingDeps extends ReadDeps {
  readonly draining: boolean;
  peers: Peers;
  writers: Writers;
}

/** Forwards writes to the coordinator that is a repository's writer, and runs the writes that others forward here. */
export class Forwarding {
  readonly #lent = new Map<string, { attachment: Attachment; channel: PeerChannel }>();
  readonly #received = new Set<Promise<unknown>>();

  constructor(readonly deps: ForwardingDeps) {}

  /**
   * Forwards a write to the record's writer. Returns undefined if the write was not applied and never will be, in which
   * case it is safe to run again.
   */
  async send(record: RepositoryRecord, write: Write): Promise<WriteResult | undefined> {
    const { peers, store } = this.deps;
    const address = record.writer ?? '';
    const channel = peers.channelTo(address);
    if (!channel) return undefined;
    const { attachment, ...rest } = write;
    const { era } = store;
    const id = randomUUID();
    if (attachment) {
      attachment.retain();
      this.#lent.set(id, { attachment, channel });
    }
    const request = { repo: record.id, epoch: record.epoch, id, write: rest, hasAttachment: attachment !== undefined };
    const answer = await peers.answerFrom(address, channel.call('submit', request));
    if (answer === null) return undefined;
    if (answer && 'result' in answer) return answer.result;
    if (!answer || answer.error.code === 'outcome_unknown' || answer.error.code === 'internal') {
      return resolveForwarded(this.deps, record, era, id, write);
    }
    if (RETRY_LOCALLY.has(answer.error.code)) return undefined;
    throw ComitiaError.fromBody(answer.error);
  }

  /**
   * Releases the attachments of writes that were forwarded over a connection that has since failed. Their writer can no
   * longer send `release`.
   */
  releaseAbandoned(): void {
    for (const [id, { channel }] of this.#lent) if (channel.failure) this.release(id);
  }

  /** Resolves when the writes that were forwarded here have been answered, or after `LAST_ANSWERS_MS`. */
  drained(): Promise<void> {
    return atMost(LAST_ANSWERS_MS, Promise.allSettled(this.#received));
  }

  /** Runs a write that another coordinator has forwarded. */
  receive(request: PeerCalls['submit']['request'], channel: PeerChannel): Promise<PeerCalls['submit']['response']> {
    const answer = this.#receive(request, channel);
    this.#received.add(answer);
    return answer.finally(() => this.#received.delete(answer));
  }

  /** The objects of a write that this coordinator has forwarded. */
  attachmentOf(id: string): Attachment {
    const lent = this.#lent.get(id);
    if (!lent) throw new ComitiaError('unavailable', 'the write has ended');
    return lent.attachment;
  }

  async #receive(
    { id, write, hasAttachment, ...addressed }: PeerCalls['submit']['request'],
    channel: PeerChannel,
  ): Promise<PeerCalls['submit']['response']> {
    const attachment = hasAttachment ? new RemoteAttachment(id, channel) : undefined;
    try {
      const submitted = this.writerFor(addressed)?.submit({
        ...write,
        attachment,
        forwarded: { id, epoch: addressed.epoch },
      });
      if (!submitted) return null;
      const { trace: _, ...result } = await submitted;
      return { result };
    } catch (error) {
      return error instanceof Redirect ? null : { error: ComitiaError.from(error).toBody() };
    } finally {
      attachment?.release();
    }
  }

  /** The repository's writer, if this coordinator holds that epoch and takes new work. */
  writerFor({ repo, epoch }: Addressed): Writer | undefined {
    const writer = this.deps.writers.resumed(repo);
    return !this.deps.draining && writer?.leadership.term?.base.epoch === epoch ? writer : undefined;
  }

  /** Releases the objects of a write that this coordinator has forwarded. */
  release(id: string): void {
    this.#lent.get(id)?.attachment.release();
    this.#lent.delete(id);
  }
}

/** The objects of a forwarded write, which its sender keeps in the nodes' quarantines. */
class RemoteAttachment extends RefCount implements Attachment {
  constructor(
    readonly id: string,
    readonly channel: PeerChannel,
  ) {
    super(() => void channel.call('release', { id }).catch(ignore));
  }

  get lost(): ComitiaError | undefined {
    return this.channel.failure;
  }

  ready({ name }: { name: string }, state: State): Promise<unknown> {
    return this.channel.call('ready', { id: this.id, node: name, state });
  }
}

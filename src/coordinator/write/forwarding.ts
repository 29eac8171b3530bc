import { randomUUID } from 'node:crypto';
import type { CoordinatorView, TransactionView } from '../../api/types.js';
import { atMost, ignore, RefCount } from '../../common/async.js';
import { ComitiaError, type ErrorBody } from '../../common/errors.js';
import type { Handlers } from '../../rpc/channel.js';
import type { State } from '../../rpc/contract.js';
import type { RepositoryRecord } from '../../store/store.js';
import type { PeerChannel } from '../cluster/peers.js';
import type { Coordinator } from '../coordinator.js';
import type { Second } from '../telemetry/activity.js';
import { resolveForwarded } from './decision.js';
import { Redirect } from './leadership.js';
import type { Attachment, Write, WriteResult } from './write.js';

type Call<Request, Response> = { request: Request; response: Response };

/** The repository, and the epoch in which the receiver is believed to be its writer. */
interface Addressed {
  repo: string;
  epoch: number;
}

/** What coordinators ask of each other. */
export interface PeerCalls {
  /** Null if the write was not applied, and the receiver is not the writer. Objects stay with the sender. */
  submit: Call<
    Addressed & { id: string; write: Omit<Write, 'attachment'>; hasAttachment: boolean },
    { result: Omit<WriteResult, 'trace'> } | { error: ErrorBody } | null
  >;
  /** These two go back to the sender of a write, for its attachment. */
  ready: Call<{ id: string; node: string; state: State }, null>;
  release: Call<{ id: string }, null>;
  /** False if the receiver is not the writer, or cannot do a writer's work. */
  check: Call<Addressed & { node: string }, boolean>;
  describe: Call<object, CoordinatorView>;
  /** Answered when the receiver has paused between two rounds. It then waits to be told the next epoch. */
  handOver: Call<Addressed, null>;
  tookOver: Call<Addressed, null>;
  /** Answered when the receiver's store has. */
  pingStore: Call<null, null>;
  moveProblems: Call<object, Record<string, string>>;
  trace: Call<{ id: string }, TransactionView>;
  traces: Call<{ repoId?: string; limit: number }, TransactionView[]>;
  activity: Call<object, Second[]>;
}

/** A writer that fails like this may be the one that is cut off. */
const TRY_HERE = new Set(['no_quorum', 'unavailable']);
const LAST_ANSWERS_MS = 5000;

/** Sends writes to the coordinator that is a repository's writer, and takes those of others. */
export class Forwarding {
  readonly #lent = new Map<string, { attachment: Attachment; channel: PeerChannel }>();
  readonly #received = new Set<Promise<unknown>>();

  constructor(readonly coordinator: Coordinator) {}

  /** Returns nothing if the write was not applied and never will be, so that it may run again. */
  async send(record: RepositoryRecord, write: Write): Promise<WriteResult | undefined> {
    const { peers, store } = this.coordinator;
    const channel = peers.channelTo(record.writer ?? '');
    if (!channel) return undefined;
    const { attachment, ...rest } = write;
    const { era } = store;
    const id = randomUUID();
    if (attachment) {
      attachment.retain();
      this.#lent.set(id, { attachment, channel });
    }
    const request = { repo: record.id, epoch: record.epoch, id, write: rest, hasAttachment: attachment !== undefined };
    const answer = await channel.call('submit', request).catch(ignore);
    if (answer === null) return undefined;
    if (answer && 'result' in answer) return answer.result;
    if (!answer || answer.error.code === 'outcome_unknown' || answer.error.code === 'internal') {
      return resolveForwarded(this.coordinator, record, era, id, write);
    }
    if (TRY_HERE.has(answer.error.code)) return undefined;
    throw ComitiaError.fromBody(answer.error);
  }

  /** Lets go of the attachments of writers that will never say so themselves. */
  reclaim(): void {
    for (const [id, { channel }] of this.#lent) if (channel.failure) this.#release(id);
  }

  /** Resolves when the writes that others have sent are answered. */
  drained(): Promise<void> {
    return atMost(LAST_ANSWERS_MS, Promise.allSettled(this.#received));
  }

  handlers(channel: () => PeerChannel): Handlers<PeerCalls> {
    const { cluster, store, reconciler, traces } = this.coordinator;
    return {
      submit: (request) => {
        const answer = this.#receive(request, channel());
        this.#received.add(answer);
        return answer.finally(() => this.#received.delete(answer));
      },
      ready: async ({ id, node, state }) => {
        const lent = this.#lent.get(id);
        if (!lent) throw new ComitiaError('unavailable', 'the write has ended');
        await lent.attachment.ready(cluster.node(node), state);
        return null;
      },
      release: async ({ id }) => this.#release(id),
      check: async ({ node, ...addressed }) => {
        const term = this.#writerFor(addressed)?.leadership.term;
        if (!term) return false;
        await Promise.all([store.ping(), cluster.requireQuorum(term.record.replicas)]);
        await reconciler.check(addressed.repo, node, false);
        return true;
      },
      describe: async () => ({ ...this.coordinator.peers.describe(), self: false }),
      handOver: async (addressed) => {
        await this.#writerFor(addressed)?.pauseForHandOver();
        return null;
      },
      tookOver: async ({ repo, epoch }) => {
        const writer = this.coordinator.writers.get(repo);
        writer?.leadership.observe(epoch);
        writer?.news.notify();
        return null;
      },
      pingStore: () => store.ping().then(() => null),
      moveProblems: async () => this.coordinator.mover.problems,
      trace: async ({ id }) => traces.view(id),
      traces: async (wanted) => traces.list(wanted),
      activity: async () => this.coordinator.activity.seconds,
    };
  }

  async #receive(
    { id, write, hasAttachment, ...addressed }: PeerCalls['submit']['request'],
    channel: PeerChannel,
  ): Promise<PeerCalls['submit']['response']> {
    const attachment = hasAttachment ? new Borrowed(id, channel) : undefined;
    try {
      const submitted = this.#writerFor(addressed)?.submit({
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

  #writerFor({ repo, epoch }: Addressed): ReturnType<Coordinator['writers']['get']> {
    const writer = this.coordinator.writers.get(repo);
    return !this.coordinator.draining && writer?.leadership.term?.base.epoch === epoch ? writer : undefined;
  }

  #release(id: string): null {
    this.#lent.get(id)?.attachment.release();
    this.#lent.delete(id);
    return null;
  }
}

/** The objects of a forwarded write, which its sender keeps in the nodes' quarantines. */
class Borrowed extends RefCount implements Attachment {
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

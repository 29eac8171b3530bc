import type { Logger } from 'pino';
import { onAbort } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import type { Connection, StreamInput } from '../../rpc/client.js';
import { type Calls, type NodeStatus, type Peer, type Streams, WHILE_STOPPING } from '../../rpc/contract.js';
import type { NodeState } from '../../store/members.js';

const TICK_MS = 100;
/** After this long without an answer, reads move on to other replicas. */
const SILENT_MS = 400;

export interface NodeEvents {
  /** The node has come back, has restarted, or can write again. */
  returned(node: NodeLink): void;
  unresolved(node: NodeLink, repos: string[]): void;
}

export interface LinkOptions {
  connect(peer: Peer): Connection;
  timeoutMs: number;
  events: NodeEvents;
  logger: Logger;
}

/** A coordinator's view of one node. When a health check fails, every call under way fails with it. */
export class NodeLink {
  readonly name: string;
  /** Why it is not healthy. */
  problem: ComitiaError | undefined = new ComitiaError('unavailable', 'not heard from yet');
  /** As last heard. */
  status?: NodeStatus;
  /** A repository may name a node that this coordinator has not read of yet. */
  state: NodeState | 'unknown' = 'unknown';
  /** A health check has had no answer for a while, although it has not failed yet. */
  isSilent = false;
  readonly #onSilence = new Set<() => void>();
  readonly #onDisconnect = new Set<() => void>();
  #client?: Connection;
  #probing?: Promise<void>;
  #closed = false;

  constructor(
    public peer: Peer,
    readonly options: LinkOptions,
  ) {
    this.name = peer.name;
  }

  get healthy(): boolean {
    return this.problem === undefined;
  }

  get isMember(): boolean {
    return this.state === 'active' || this.state === 'draining';
  }

  /** Why it cannot take part in a write. */
  get writeProblem(): ComitiaError | undefined {
    const why = this.status?.writeProblem;
    return this.problem ?? (why ? new ComitiaError('unavailable', why, { reason: 'unreachable' }) : undefined);
  }

  async call<M extends keyof Calls>(
    method: M,
    request: Calls[M]['request'],
    signal?: AbortSignal,
  ): Promise<Calls[M]['response']> {
    try {
      return await this.#connection(method).call(method, request, signal);
    } catch (error) {
      throw this.#suspect(error);
    }
  }

  async *stream<M extends keyof Streams>(
    method: M,
    request: Streams[M]['request'],
    input: StreamInput<M>,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]['output']> {
    try {
      yield* this.#connection(method).stream(method, request, input, signal);
    } catch (error) {
      throw this.#suspect(error);
    }
  }

  /** For a call that another node could answer as well. It is given up if this one falls silent. */
  abortIfUnresponsive<T>(attempt: (signal: AbortSignal) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return unlessGivenUp(this.#onSilence, this.isSilent, attempt, signal);
  }

  /** For another node's work that depends on this one. It is given up if a health check fails. */
  whileHealthy<T>(attempt: (signal: AbortSignal) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return unlessGivenUp(this.#onDisconnect, !this.healthy, attempt, signal);
  }

  /** Checks the node's health now, or joins the check under way. */
  probe(): Promise<void> {
    if (this.#closed || !this.isMember) return Promise.resolve();
    this.#probing ??= this.#ping().finally(() => {
      this.#probing = undefined;
    });
    return this.#probing;
  }

  /** Fails the calls under way. A member is connected again by the next health check. */
  disconnect(why: ComitiaError): void {
    this.problem = why;
    this.#client?.close(why.message);
    this.#client = undefined;
    for (const giveUp of this.#onDisconnect) giveUp();
  }

  close(): void {
    this.#closed = true;
    this.#client?.close('the coordinator is stopping');
  }

  #connection(method: string): Connection {
    const isWelcome = this.healthy || (this.status?.stopping && WHILE_STOPPING.has(method));
    if (!isWelcome || !this.#client) throw this.problem;
    return this.#client;
  }

  #suspect(error: unknown): unknown {
    if (this.healthy && hasReason(error, 'unreachable')) void this.probe();
    return error;
  }

  async #ping(): Promise<void> {
    const { connect, timeoutMs, logger } = this.options;
    // A new connection has no back-off to sit out, so a node that returns is used at once.
    this.#client ??= connect(this.peer);
    const client = this.#client;
    // Counting ticks, not time, keeps a pause of this process from being blamed on the node.
    let waitedMs = 0;
    const timer = setInterval(() => {
      waitedMs += TICK_MS;
      if (waitedMs >= timeoutMs) client.close(`no answer for ${timeoutMs / 1000} s`);
      if (waitedMs < SILENT_MS) return;
      this.isSilent = true;
      for (const giveUp of this.#onSilence) giveUp();
    }, TICK_MS);
    try {
      const status = await client.call('ping', {});
      if (client === this.#client) this.#hear(status);
    } catch (error) {
      if (this.healthy && !this.#closed) logger.warn({ node: this.name, why: messageOf(error) }, 'node is down');
      if (client === this.#client) this.disconnect(ComitiaError.from(error));
    } finally {
      clearInterval(timer);
      this.isSilent = false;
    }
  }

  #hear(status: NodeStatus): void {
    const { events, logger } = this.options;
    const before = this.status;
    const returned =
      !this.healthy || status.incarnation !== before?.incarnation || (before.writeProblem && !status.writeProblem);
    this.status = status;
    // The connection stays, for the rounds and transfers that the node is ending.
    this.problem = status.stopping
      ? new ComitiaError('unavailable', 'it is stopping', { reason: 'unreachable' })
      : undefined;
    if (status.stopping) return;
    if (returned) {
      logger.info({ node: this.name }, 'node is up');
      events.returned(this);
    }
    if (status.unresolved.length > 0) events.unresolved(this, status.unresolved);
  }
}

/** Runs `attempt` with a signal that aborts when the listeners are called, or at once if it is `tooLate`. */
async function unlessGivenUp<T>(
  listeners: Set<() => void>,
  tooLate: boolean,
  attempt: (signal: AbortSignal) => Promise<T>,
  signal: AbortSignal | undefined,
): Promise<T> {
  const stop = new AbortController();
  const giveUp = (): void => stop.abort(new ComitiaError('unavailable', 'it is silent', { reason: 'unreachable' }));
  const forget = onAbort(signal, () => stop.abort(signal?.reason));
  listeners.add(giveUp);
  try {
    if (tooLate) giveUp();
    return await attempt(stop.signal);
  } finally {
    listeners.delete(giveUp);
    forget();
  }
}

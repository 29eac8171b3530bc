import type { Logger } from 'pino';
import { deferred, ignore, onAbort } from '../../common/async.js';
import { ComitiaError, hasReason, messageOf } from '../../common/errors.js';
import type { Connection, StreamInput } from '../../rpc/client.js';
import { type Calls, type NodeStatus, type Peer, type Streams, WHILE_STOPPING } from '../../rpc/contract.js';
import type { NodeState } from '../../store/members.js';

const TICK_MS = 25;
/** A hedged call that has waited this long starts a health check, which tells a slow call from a stalled node. */
const HEDGE_PROBE_MS = 40;
/** A node has stalled if it has answered nothing for this long, plus two round trips, during a health check. */
const STALLED_MS = 50;
/** After this long without an answer, reads move on to other replicas. */
const SILENT_MS = 400;

export interface NodeEvents {
  /** Called when a node has come back, has restarted, or can write again. */
  returned(node: NodeLink): void;
  /** Called when a node reports repositories with a precommitted round whose outcome it has not been told. */
  unresolved(node: NodeLink, repos: string[]): void;
}

export interface LinkOptions {
  connect(peer: Peer): Connection;
  timeoutMs: number;
  events: NodeEvents;
  /** Called as soon as a health check has changed a node's `writeProblem`. */
  onChange?: () => void;
  logger: Logger;
}

/**
 * A coordinator's connection to one node, and the node's health. When a health check fails, every call that is under
 * way fails with it.
 */
export class NodeLink {
  readonly name: string;
  /** Why the node is not healthy. Undefined while it is healthy. */
  problem: ComitiaError | undefined = new ComitiaError('unavailable', 'not heard from yet');
  /** The node's answer to the last health check that succeeded. */
  status?: NodeStatus;
  /** The state is `unknown` if a repository names the node before this coordinator has read it from the store. */
  state: NodeState | 'unknown' = 'unknown';
  /** True while a health check has had no answer for `SILENT_MS`, but has not failed yet. */
  isSilent = false;
  readonly #onStall = new Set<() => void>();
  readonly #onSilence = new Set<() => void>();
  readonly #onDisconnect = new Set<() => void>();
  #client?: Connection;
  #probing?: Promise<void>;
  /** How long the health check under way has waited since the node last answered any call. */
  #unheardMs = 0;
  /** It falls at once and rises slowly, so that one slow answer is not taken for distance. */
  #roundTripMs = 0;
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

  /** Why the node cannot take part in a write, if it cannot. */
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
      const answer = await this.#connection(method).call(method, request, signal);
      this.#unheardMs = 0;
      return answer;
    } catch (error) {
      throw this.#probeIfUnreachable(error);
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
      throw this.#probeIfUnreachable(error);
    }
  }

  /** Runs a call that another node could answer as well, and aborts the call if this node stops responding. */
  abortIfUnresponsive<T>(attempt: (signal: AbortSignal) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return unlessGivenUp(this.#onSilence, this.isSilent, attempt, signal);
  }

  /**
   * Makes a cheap call that other nodes could answer as well. If this node stalls, the call goes to `others` too, and
   * the first answer wins. Nothing is given up, so a node that was only busy costs no more than the extra calls.
   */
  async hedged<T>(others: NodeLink[], ask: (node: NodeLink) => Promise<T>): Promise<T> {
    const answer = deferred<T>();
    const askOthers = (): void => {
      this.#onStall.delete(askOthers);
      for (const node of others) ask(node).then(answer.resolve, ignore);
    };
    const timer = setInterval(() => void this.probe(), HEDGE_PROBE_MS);
    this.#onStall.add(askOthers);
    try {
      ask(this).then(answer.resolve, answer.reject);
      return await answer.promise;
    } finally {
      clearInterval(timer);
      this.#onStall.delete(askOthers);
    }
  }

  /** Runs work on another node that depends on this node, and aborts the work if this node fails a health check. */
  whileHealthy<T>(attempt: (signal: AbortSignal) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return unlessGivenUp(this.#onDisconnect, !this.healthy, attempt, signal);
  }

  /** Checks the node's health now, or joins the check under way. */
  probe(): Promise<void> {
    if (this.#closed || !this.isMember) return Promise.resolve();
    const before = this.writeProblem?.message;
    this.#probing ??= this.#ping().finally(() => {
      this.#probing = undefined;
      if (this.writeProblem?.message !== before) this.options.onChange?.();
    });
    return this.#probing;
  }

  /** Fails the calls that are under way. If the node is still a member, the next health check reconnects it. */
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
    const isCallable = this.healthy || (this.status?.stopping && WHILE_STOPPING.has(method));
    if (!isCallable || !this.#client) throw this.problem;
    return this.#client;
  }

  #probeIfUnreachable(error: unknown): unknown {
    if (this.healthy && hasReason(error, 'unreachable')) void this.probe();
    return error;
  }

  async #ping(): Promise<void> {
    const { connect, timeoutMs, logger } = this.options;
    // A failed check discards the connection. A new connection has no reconnect back-off to wait out, so a node that
    // returns is used at once.
    this.#client ??= connect(this.peer);
    const client = this.#client;
    // Counting ticks, not time, keeps a pause of this process from being blamed on the node.
    let waitedMs = 0;
    this.#unheardMs = 0;
    const timer = setInterval(() => {
      waitedMs += TICK_MS;
      // A node that answers other calls is busy, not down.
      this.#unheardMs += TICK_MS;
      if (this.#unheardMs >= timeoutMs) client.close(`no answer for ${timeoutMs / 1000} s`);
      if (this.#unheardMs >= STALLED_MS + 2 * this.#roundTripMs) for (const hedge of this.#onStall) hedge();
      if (waitedMs < SILENT_MS) return;
      this.isSilent = true;
      for (const giveUp of this.#onSilence) giveUp();
    }, TICK_MS);
    try {
      const sentAt = performance.now();
      const status = await client.call('ping', {});
      this.#roundTripMs = Math.min(performance.now() - sentAt, this.#roundTripMs + 1);
      if (client === this.#client) this.#recordStatus(status);
    } catch (error) {
      if (this.healthy && !this.#closed) logger.warn({ node: this.name, why: messageOf(error) }, 'node is down');
      if (client === this.#client) this.disconnect(ComitiaError.from(error));
    } finally {
      clearInterval(timer);
      this.isSilent = false;
    }
  }

  #recordStatus(status: NodeStatus): void {
    const { events, logger } = this.options;
    const before = this.status;
    const returned =
      !this.healthy || status.incarnation !== before?.incarnation || (before.writeProblem && !status.writeProblem);
    this.status = status;
    // A stopping node keeps its connection, because it still has rounds and transfers to finish.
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

/** Runs `attempt` with a signal that aborts when `listeners` are called, or at once if `tooLate` is true. */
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

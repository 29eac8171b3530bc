import type { Logger } from 'pino';
import { ComitiaError, hasReason, messageOf } from '../common/errors.js';
import { type Membership, RpcClient, type StreamInput } from '../rpc/client.js';
import type { Calls, NodeStatus, Peer, Streams } from '../rpc/contract.js';

const TICKS = 10;

export interface NodeEvents {
  /** The node has come back, or has restarted. */
  returned(node: NodeLink): void;
  unresolved(node: NodeLink, repos: string[]): void;
}

/** A coordinator's view of one node. When a health check fails, every call under way fails with it. */
export class NodeLink {
  readonly name: string;
  /** Why it is not healthy. */
  problem: ComitiaError | undefined = new ComitiaError('unavailable', 'not heard from yet');
  /** As last heard. */
  status?: NodeStatus;
  #client?: RpcClient;
  #probing?: Promise<void>;
  #closed = false;

  constructor(
    readonly peer: Peer,
    readonly membership: Membership,
    readonly timeoutMs: number,
    readonly events: NodeEvents,
    readonly logger: Logger,
  ) {
    this.name = peer.name;
  }

  get healthy(): boolean {
    return this.problem === undefined;
  }

  async call<M extends keyof Calls>(
    method: M,
    request: Calls[M]['request'],
    signal?: AbortSignal,
  ): Promise<Calls[M]['response']> {
    try {
      return await this.#connection().call(method, request, signal);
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
      yield* this.#connection().stream(method, request, input, signal);
    } catch (error) {
      throw this.#suspect(error);
    }
  }

  /** Checks the node's health now, or joins the check under way. */
  probe(): Promise<void> {
    if (this.#closed) return Promise.resolve();
    this.#probing ??= this.#ping().finally(() => {
      this.#probing = undefined;
    });
    return this.#probing;
  }

  close(): void {
    this.#closed = true;
    this.#client?.close('the coordinator is stopping');
  }

  #connection(): RpcClient {
    if (this.problem || !this.#client) throw this.problem;
    return this.#client;
  }

  #suspect(error: unknown): unknown {
    if (this.healthy && hasReason(error, 'unreachable')) void this.probe();
    return error;
  }

  async #ping(): Promise<void> {
    // A new connection has no back-off to sit out, so a node that returns is used at once.
    this.#client ??= new RpcClient(this.peer, this.membership);
    const client = this.#client;
    // Counting ticks, not time, keeps a pause of this process from being blamed on the node.
    let ticks = 0;
    const timer = setInterval(() => {
      if (++ticks === TICKS) client.close(`no answer for ${this.timeoutMs / 1000} s`);
    }, this.timeoutMs / TICKS);
    try {
      const status = await client.call('ping', {});
      const returned = !this.healthy || status.incarnation !== this.status?.incarnation;
      this.problem = undefined;
      this.status = status;
      if (returned) {
        this.logger.info({ node: this.name }, 'node is up');
        this.events.returned(this);
      }
      if (status.unresolved.length > 0) this.events.unresolved(this, status.unresolved);
    } catch (error) {
      if (this.healthy && !this.#closed) this.logger.warn({ node: this.name, why: messageOf(error) }, 'node is down');
      this.problem = ComitiaError.from(error);
      client.close(this.problem.message);
      this.#client = undefined;
    } finally {
      clearInterval(timer);
    }
  }
}

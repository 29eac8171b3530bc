import { Client, type ClientDuplexStream, credentials, Metadata, type ServiceError, status } from '@grpc/grpc-js';
import { abortable, ignore, onAbort } from '../common/async.js';
import { ComitiaError, messageOf } from '../common/errors.js';
import { formatAddress, type Tls } from '../common/network.js';
import { sendOn } from '../common/streams.js';
import type { Calls, Peer, Streams } from './contract.js';
import { credentialOf, decode, END_OF_INPUT, encode, Header, methodPath, TRANSPORT_OPTIONS } from './wire.js';

export interface Membership {
  clusterId: string;
  /** The first is sent. It may change between two calls. */
  secrets: readonly string[];
  tls: Tls;
}

export type StreamInput<M extends keyof Streams> = AsyncIterable<Streams[M]['input']> | Iterable<Streams[M]['input']>;

const HANG_UP_MS = 2000;
const LEFT = new ComitiaError('unavailable', 'the call has ended');

/** A connection to one node. A failure of the connection itself has the reason `unreachable`. */
export class RpcClient {
  readonly #client: Client;
  readonly #headers = new Metadata();
  readonly #secrets: readonly string[];
  readonly #underWay = new Set<{ cancel(): void }>();
  #closedBecause?: string;

  constructor(
    readonly peer: Peer,
    { clusterId, secrets, tls }: Membership,
  ) {
    const security = tls.ca ? credentials.createSsl(tls.ca) : credentials.createInsecure();
    this.#client = new Client(`dns:${formatAddress(peer.address)}`, security, {
      ...TRANSPORT_OPTIONS,
      'grpc.enable_retries': 0,
      'grpc.enable_http_proxy': 0,
      'grpc.service_config_disable_resolution': 1,
      'grpc.use_local_subchannel_pool': 1,
    });
    this.#secrets = secrets;
    this.#headers.set(Header.cluster, clusterId);
    this.#headers.set(Header.node, encodeURIComponent(peer.name));
  }

  call<M extends keyof Calls>(
    method: M,
    request: Calls[M]['request'],
    signal?: AbortSignal,
  ): Promise<Calls[M]['response']> {
    return new Promise((resolve, reject) => {
      this.#checkOpen(signal);
      const call = this.#client.makeUnaryRequest(
        methodPath(method),
        encode,
        decode,
        request,
        this.#metadata,
        (error, reply) => {
          forget();
          this.#underWay.delete(call);
          if (error || !reply) reject(signal?.aborted ? signal.reason : this.#broken(error));
          else if (reply.message instanceof ComitiaError) reject(reply.message);
          else resolve(reply.message as Calls[M]['response']);
        },
      );
      this.#underWay.add(call);
      const forget = onAbort(signal, () => call.cancel());
    });
  }

  /** Both directions have back-pressure. Leaving the loop, or an error from `input`, ends the call. */
  async *stream<M extends keyof Streams>(
    method: M,
    request: Streams[M]['request'],
    input: StreamInput<M>,
    signal?: AbortSignal,
  ): AsyncGenerator<Streams[M]['output']> {
    this.#checkOpen(signal);
    const call = this.#client.makeBidiStreamRequest<unknown, { message: unknown }>(
      methodPath(method),
      encode,
      decode,
      this.#metadata,
    );
    const messages: AsyncIterator<{ message: unknown }> = call.iterator({ destroyOnReturn: false });
    const left = new AbortController();
    const leave = (reason?: unknown): void => {
      if (left.signal.aborted) return;
      left.abort(reason ?? LEFT);
      forget();
      void this.#hangUp(call, messages);
    };
    call.on('error', ignore);
    this.#underWay.add(call);
    const pump = async (): Promise<void> => {
      call.write(request);
      for await (const message of input) await sendOn(call, message, left.signal);
      await sendOn(call, END_OF_INPUT, left.signal);
    };
    const forget = onAbort(signal, () => leave(signal?.reason));
    pump().catch((error: unknown) => {
      // How the call itself has failed is for the reading side to tell.
      if (!(error instanceof Error && 'metadata' in error)) leave(error);
    });
    try {
      for (;;) {
        const { done, value } = await abortable(messages.next(), left.signal);
        if (done) return;
        if (value.message instanceof ComitiaError) throw value.message;
        yield value.message as Streams[M]['output'];
      }
    } catch (error) {
      throw error instanceof ComitiaError || left.signal.aborted ? error : this.#broken(error);
    } finally {
      leave();
    }
  }

  /** Fails every call under way, and every later one. */
  close(because: string): void {
    this.#closedBecause ??= because;
    for (const call of this.#underWay) call.cancel();
    this.#client.close();
  }

  /**
   * Closes this side, which tells the node to stop, and drops what is still coming. Cancelling is only for a node that
   * does not react: after a burst of a thousand cancelled streams, HTTP/2 takes them for an attack and drops the connection.
   */
  async #hangUp(call: ClientDuplexStream<unknown, unknown>, messages: AsyncIterator<unknown>): Promise<void> {
    const timer = setTimeout(() => call.cancel(), HANG_UP_MS);
    call.end();
    while ((await messages.next().catch(ignore))?.done === false);
    clearTimeout(timer);
    this.#underWay.delete(call);
  }

  get #metadata(): Metadata {
    this.#headers.set(Header.credential, credentialOf(this.#secrets[0] ?? ''));
    return this.#headers;
  }

  #checkOpen(signal: AbortSignal | undefined): void {
    signal?.throwIfAborted();
    if (this.#closedBecause) throw this.#broken(undefined);
  }

  #broken(error: unknown): ComitiaError {
    const { code, details } = (error ?? {}) as Partial<ServiceError>;
    const refused = code === status.UNAVAILABLE && details?.includes('ECONNREFUSED');
    const why = this.#closedBecause ?? (refused ? 'connection refused' : details || messageOf(error));
    return new ComitiaError('unavailable', why, { reason: 'unreachable' });
  }
}

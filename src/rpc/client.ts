import { Client, credentials, Metadata, type ServiceError, status } from '@grpc/grpc-js';
import { ignore, onAbort } from '../common/async.js';
import { ComitiaError, messageOf } from '../common/errors.js';
import { formatAddress, type Tls } from '../common/network.js';
import { sendOn } from '../common/streams.js';
import type { Calls, Peer, Streams } from './contract.js';
import { credentialOf, decode, encode, Header, methodPath, TRANSPORT_OPTIONS } from './wire.js';

export interface Membership {
  clusterId: string;
  secret: string;
  tls: Tls;
}

export type StreamInput<M extends keyof Streams> = AsyncIterable<Streams[M]['input']> | Iterable<Streams[M]['input']>;

/** A connection to one node. A failure of the connection itself has the reason `unreachable`. */
export class RpcClient {
  readonly #client: Client;
  readonly #metadata = new Metadata();
  readonly #underWay = new Set<{ cancel(): void }>();
  #closedBecause?: string;

  constructor(
    readonly peer: Peer,
    { clusterId, secret, tls }: Membership,
  ) {
    const security = tls.ca ? credentials.createSsl(tls.ca) : credentials.createInsecure();
    this.#client = new Client(`dns:${formatAddress(peer.address)}`, security, {
      ...TRANSPORT_OPTIONS,
      'grpc.enable_retries': 0,
      'grpc.enable_http_proxy': 0,
      'grpc.service_config_disable_resolution': 1,
      'grpc.use_local_subchannel_pool': 1,
    });
    this.#metadata.set(Header.credential, credentialOf(secret));
    this.#metadata.set(Header.cluster, clusterId);
    this.#metadata.set(Header.node, encodeURIComponent(peer.name));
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

  /** Both directions have back-pressure. Leaving the loop, or an error from `input`, cancels the call. */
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
    const ended = new AbortController();
    const end = (reason?: unknown): void => {
      ended.abort(reason);
      call.cancel();
    };
    call.on('error', ignore);
    this.#underWay.add(call);
    const forget = onAbort(signal, () => end(signal?.reason));
    const pump = async (): Promise<void> => {
      call.write(request);
      for await (const message of input)
        await sendOn(call, message, ended.signal).catch(() => ended.signal.throwIfAborted());
      call.end();
    };
    pump().catch(end);
    try {
      for await (const { message } of call) {
        if (message instanceof ComitiaError) throw message;
        yield message;
      }
    } catch (error) {
      if (error instanceof ComitiaError) throw error;
      throw ended.signal.aborted ? ended.signal.reason : this.#broken(error);
    } finally {
      forget();
      this.#underWay.delete(call);
      end();
    }
  }

  /** Fails every call under way, and every later one. */
  close(because: string): void {
    this.#closedBecause ??= because;
    for (const call of this.#underWay) call.cancel();
    this.#client.close();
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

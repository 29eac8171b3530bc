import { onAbort } from '../common/async.js';
import { ComitiaError, type ErrorBody } from '../common/errors.js';

export type Frame =
  | [kind: 'call', id: number, method: string, request: unknown]
  | [kind: 'answer', id: number, response: unknown]
  | [kind: 'error', id: number, error: ErrorBody]
  | [kind: 'cancel', id: number];

type Contract<C> = { [M in keyof C]: { request: unknown; response: unknown } };

export type Handlers<C extends Contract<C>> = {
  [M in keyof C]: (request: C[M]['request'], signal: AbortSignal) => Promise<C[M]['response']>;
};

export type Serve = (method: string, request: unknown, signal: AbortSignal) => Promise<unknown>;

export const CALLER_LEFT = new ComitiaError('unavailable', 'the caller has left');

export function serving<C extends Contract<C>>(handlers: Handlers<C>): Serve {
  return async (method, request, signal) => {
    if (!Object.hasOwn(handlers, method))
      throw new ComitiaError('unavailable', `it does not serve ${method}: upgrade it`);
    return handlers[method as keyof C](request as never, signal);
  };
}

/**
 * Many calls, in both directions, over one ordered connection. What is sent in one turn of the event loop travels as
 * one message.
 */
export class Channel<Remote extends Contract<Remote>> {
  /** Why the channel has closed. Undefined while it is open. */
  failure?: ComitiaError;
  readonly #waiting = new Map<number, { resolve(response: never): void; reject(error: unknown): void }>();
  readonly #serving = new Map<number, AbortController>();
  #outbox: Frame[] = [];
  #calls = 0;

  constructor(
    readonly transmit: (frames: Frame[]) => void,
    readonly serve: Serve = serving({}),
  ) {}

  async call<M extends keyof Remote & string>(
    method: M,
    request: Remote[M]['request'],
    signal?: AbortSignal,
  ): Promise<Remote[M]['response']> {
    signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    const id = ++this.#calls;
    const answer = new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    this.#send(['call', id, method, request]);
    const forget = onAbort(signal, () => {
      this.#waiting.get(id)?.reject(signal?.reason);
      this.#send(['cancel', id]);
    });
    try {
      return await answer;
    } finally {
      this.#waiting.delete(id);
      forget();
    }
  }

  receive(frames: Frame[]): void {
    if (this.failure) return;
    for (const frame of frames) {
      if (frame[0] === 'call') void this.#answer(frame[1], frame[2], frame[3]);
      else if (frame[0] === 'answer') this.#waiting.get(frame[1])?.resolve(frame[2] as never);
      else if (frame[0] === 'error') this.#waiting.get(frame[1])?.reject(ComitiaError.fromBody(frame[2]));
      else this.#serving.get(frame[1])?.abort(CALLER_LEFT);
    }
  }

  /** Fails the outgoing calls that wait for an answer, and cancels the incoming calls that are being served. */
  close(why: ComitiaError): void {
    this.failure ??= why;
    for (const { reject } of this.#waiting.values()) reject(this.failure);
    for (const caller of this.#serving.values()) caller.abort(CALLER_LEFT);
  }

  async #answer(id: number, method: string, request: unknown): Promise<void> {
    const caller = new AbortController();
    this.#serving.set(id, caller);
    try {
      this.#send(['answer', id, await this.serve(method, request, caller.signal)]);
    } catch (error) {
      this.#send(['error', id, ComitiaError.from(error).toBody()]);
    } finally {
      this.#serving.delete(id);
    }
  }

  #send(frame: Frame): void {
    if (this.#outbox.push(frame) > 1) return;
    setImmediate(() => {
      const frames = this.#outbox;
      this.#outbox = [];
      if (!this.failure) this.transmit(frames);
    });
  }
}

import { type Deferred, deferred, onAbort } from '../common/async.js';
import { ComitiaError, type ErrorBody } from '../common/errors.js';
import { addPart, isLarge, type Part, partsOf } from '../common/json-parts.js';
import { restoreBuffers } from './buffers.js';

/** With `isInParts`, the request or response has been sent ahead, in calls of `PART`. */
export type Frame =
  | [kind: 'call', id: number, method: string, request: unknown, isInParts?: true]
  | [kind: 'answer', id: number, response: unknown, isInParts?: true]
  | [kind: 'error', id: number, error: ErrorBody]
  | [kind: 'cancel', id: number];

/** The call that carries one part of a large request or response. An older release refuses it. */
const PART = 'part';

/** A request without a part only asks whether the other side takes parts. */
type PartRequest = { of: 'call' | 'answer'; id: number; part: Part } | { of?: undefined };

/** A request or response, as far as its parts have arrived. */
type Arriving = { value?: unknown };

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
    restoreBuffers(method, request);
    return handlers[method as keyof C](request as never, signal);
  };
}

/**
 * Many calls, in both directions, over one ordered connection. What is sent in one turn of the event loop travels as
 * one message. A large request or response travels in parts, each of which waits for the one before it to arrive, so
 * that it blocks neither process and other calls overtake it.
 */
export class Channel<Remote extends Contract<Remote>> {
  /** Why the channel has closed. Undefined while it is open. */
  failure?: ComitiaError;
  readonly #waiting = new Map<number, Arriving & Deferred<unknown>>();
  readonly #arriving = new Map<number, Arriving>();
  readonly #serving = new Map<number, AbortController>();
  readonly #closed = new AbortController();
  #outbox: Frame[] = [];
  #calls = 0;

  /** The calls in `neverCancelled` share one signal, which aborts only at the close, since signals are slow to make. */
  constructor(
    readonly transmit: (frames: Frame[]) => void,
    readonly serve: Serve = serving({}),
    readonly neverCancelled: ReadonlySet<string> = new Set(),
  ) {}

  call<M extends keyof Remote & string>(
    method: M,
    request: Remote[M]['request'],
    signal?: AbortSignal,
  ): Promise<Remote[M]['response']> {
    return this.#call(method, request, signal);
  }

  /** Whether the other side's release can put a message together from its parts. */
  async takesParts(signal?: AbortSignal): Promise<boolean> {
    try {
      await this.#call(PART, {} satisfies PartRequest, signal);
      return true;
    } catch (error) {
      if (this.failure || signal?.aborted) throw error;
      return false;
    }
  }

  async #call(method: string, request: unknown, signal?: AbortSignal): Promise<unknown> {
    signal?.throwIfAborted();
    if (this.failure) throw this.failure;
    const id = ++this.#calls;
    const answer = deferred<unknown>();
    this.#waiting.set(id, answer);
    const forget = onAbort(signal, () => {
      this.#waiting.get(id)?.reject(signal?.reason);
      this.#send(['cancel', id]);
    });
    try {
      const isInParts = method !== PART && isLarge(request) && (await this.#sendParts('call', id, request, signal));
      signal?.throwIfAborted();
      this.#send(isInParts ? ['call', id, method, null, true] : ['call', id, method, request]);
      return await answer.promise;
    } finally {
      this.#waiting.delete(id);
      forget();
    }
  }

  receive(frames: Frame[]): void {
    if (this.failure) return;
    for (const frame of frames) {
      const id = frame[1];
      if (frame[0] === 'answer') {
        const waiting = this.#waiting.get(id);
        waiting?.resolve(frame[3] ? waiting.value : frame[2]);
      } else if (frame[0] === 'error') {
        this.#waiting.get(id)?.reject(ComitiaError.fromBody(frame[2]));
      } else if (frame[0] === 'cancel') {
        this.#arriving.delete(id);
        this.#serving.get(id)?.abort(CALLER_LEFT);
      } else if (frame[2] === PART) {
        this.#takePart(frame[3] as PartRequest);
        this.#send(['answer', id, null]);
      } else {
        const request = frame[4] ? this.#arriving.get(id)?.value : frame[3];
        this.#arriving.delete(id);
        void this.#answer(id, frame[2], request);
      }
    }
  }

  /** Fails the outgoing calls that wait for an answer, and cancels the incoming calls that are being served. */
  close(why: ComitiaError): void {
    this.failure ??= why;
    this.#arriving.clear();
    this.#closed.abort(CALLER_LEFT);
    for (const { reject } of this.#waiting.values()) reject(this.failure);
    for (const caller of this.#serving.values()) caller.abort(CALLER_LEFT);
  }

  async #answer(id: number, method: string, request: unknown): Promise<void> {
    const caller = this.neverCancelled.has(method) ? this.#closed : new AbortController();
    if (caller !== this.#closed) this.#serving.set(id, caller);
    try {
      const response = await this.serve(method, request, caller.signal);
      const isInParts = isLarge(response) && (await this.#sendParts('answer', id, response, caller.signal));
      this.#send(isInParts ? ['answer', id, null, true] : ['answer', id, response]);
    } catch (error) {
      this.#send(['error', id, ComitiaError.from(error).toBody()]);
    } finally {
      this.#serving.delete(id);
    }
  }

  /** Returns false, having sent nothing, if the other side takes only whole messages. */
  async #sendParts(of: 'call' | 'answer', id: number, value: unknown, signal?: AbortSignal): Promise<boolean> {
    if (!(await this.takesParts(signal))) return false;
    for (const part of partsOf(value)) await this.#call(PART, { of, id, part } satisfies PartRequest, signal);
    return true;
  }

  #takePart(request: PartRequest): void {
    if (!request.of) return;
    const { of, id, part } = request;
    if (of === 'call' && !this.#arriving.has(id)) this.#arriving.set(id, {});
    // The caller of an answer may have left.
    const arriving = (of === 'call' ? this.#arriving : this.#waiting).get(id);
    if (arriving) addPart(arriving, part);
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

import { once } from 'node:events';
import type { Socket } from 'node:net';
import type { ServerChannel } from 'ssh2';
import { abortable, ignore } from '../common/async.js';
import { messageLine, toBytes } from '../git/pkt-line.js';
import type { SessionTimer } from './session-timer.js';

/** Output is written in parts, because a write counts as activity only once all of it has been sent. */
const MAX_WRITE_BYTES = 128 * 1024;
/** What Git exits with when it dies. */
const FAILED = 128;

/** The standard streams of one command. It tells the timer whenever bytes have moved. */
export class Terminal {
  /** Resolves when everything that has been written so far has been handed to the connection. */
  #flushed: Promise<unknown> = Promise.resolve();
  readonly #chunks: AsyncIterator<Buffer>;

  constructor(
    readonly channel: ServerChannel,
    readonly socket: Socket,
    readonly signal: AbortSignal,
    readonly timer: SessionTimer,
  ) {
    this.#chunks = channel.iterator({ destroyOnReturn: false });
    channel.on('error', ignore).stderr.on('error', ignore);
  }

  async *input(): AsyncGenerator<Buffer> {
    for (;;) {
      const { done, value } = await abortable(this.#chunks.next(), this.signal);
      // A broken channel ends in the same way as a finished channel, so only the signal tells them apart.
      this.signal.throwIfAborted();
      if (done) return;
      this.timer.moved();
      yield value;
    }
  }

  awaitClient(arrival: Promise<unknown>): Promise<void> {
    return this.timer.awaitClient(arrival);
  }

  /** Writes without waiting for the client, so use it only for output of bounded size. */
  post(bytes: Buffer): void {
    for (let start = 0; start < bytes.length; start += MAX_WRITE_BYTES) {
      const part = bytes.subarray(start, start + MAX_WRITE_BYTES);
      this.#flushed = new Promise((resolve) => this.channel.write(part, resolve)).then(() => this.timer.moved());
    }
  }

  /**
   * Writes, and waits for the socket to drain. ssh2 itself respects only the client's window, which may be gigabytes.
   */
  async send(bytes: Buffer): Promise<void> {
    this.post(bytes);
    await abortable(this.#flushed, this.signal);
    if (this.socket.writableNeedDrain) await once(this.socket, 'drain', { signal: this.signal });
  }

  /** Writes one line to the client's standard error. */
  async say(message: string): Promise<void> {
    const { channel, signal } = this;
    await abortable(this.#flushed, signal).catch(ignore);
    const written = new Promise((resolve) => channel.stderr.write(toBytes(messageLine(message.trimEnd())), resolve));
    await abortable(written, signal).catch(ignore);
  }

  /**
   * Exits with status 0, and discards the remaining input before it closes the channel. A push may be answered before
   * its whole pack has arrived, and Git reads the answer only after it has sent the rest.
   */
  async succeed(): Promise<void> {
    const { channel, signal } = this;
    await abortable(this.#flushed, signal).catch(ignore);
    channel.exit(0);
    channel.eof();
    while ((await abortable(this.#chunks.next(), signal).catch(ignore))?.done === false);
    channel.close();
  }

  /** Ends the command without reading what else the client sends. */
  exit(status: number): void {
    this.channel.exit(status);
    this.channel.close();
  }

  async fail(message: string): Promise<void> {
    await this.say(`fatal: ${message}`);
    this.exit(FAILED);
  }
}

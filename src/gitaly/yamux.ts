/** The server's side of yamux, HashiCorp's protocol for many streams on one connection. */

import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { deferred, ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { STREAM_WINDOW_BYTES } from '../common/grpc.js';

const VERSION = 0;
const HEADER_BYTES = 12;
const Type = { data: 0, windowUpdate: 1, ping: 2, goAway: 3 } as const;
const Flag = { syn: 1, ack: 2, fin: 4, rst: 8 } as const;
const PROTOCOL_ERROR = 1;
const MAX_UINT32 = 2 ** 32 - 1;

/**
 * What each side may send on a new stream. The server grants a sidechannel no more, so this bounds what it holds. The
 * client's own stream carries gRPC, and so pushes, and gets the window of a gRPC stream.
 */
const WINDOW_BYTES = 256 * 1024;
/** Streams take turns on the connection, a frame at a time. */
const MAX_FRAME_BYTES = 64 * 1024;
const MAX_OPENED_STREAMS = 1024;
/**
 * Control frames are not limited by a window. With this many unsent, the session stops reading from the client, whose
 * frames would cause more.
 */
const MAX_UNSENT_CONTROL_FRAMES = 1024;

const NO_BYTES = Buffer.alloc(0);

interface Header {
  type: number;
  flags: number;
  id: number;
  /** The size of the data, the growth of a window, the value of a ping, or the reason for going away. */
  length: number;
}

/** A data frame that is still arriving. It has no stream if its bytes are to be dropped. */
interface DataFrame {
  stream?: YamuxStream;
  flags: number;
  left: number;
}

type Callback = (error?: Error | null) => void;

/** What a stream needs of its session. */
interface Link {
  idleMs: number;
  sendData(id: number, data: Buffer, sent: () => void): void;
  sendControl(header: Header): void;
  forget(id: number): void;
}

export class YamuxSession {
  readonly #socket: Socket;
  readonly #link: Link;
  readonly #streams = new Map<number, YamuxStream>();
  readonly #first = deferred<YamuxStream>();
  #hasAccepted = false;
  #mayOpen = true;
  #isClosed = false;
  #lastOpenedId = 0;
  #unsentControlFrames = 0;
  #silentPeriods = 0;
  #partialHeader = NO_BYTES;
  #frame?: DataFrame;

  /** A client that is silent for `idleMs` is sent a ping, and is dropped if it stays silent for as long again. */
  constructor(socket: Socket, idleMs: number) {
    this.#socket = socket;
    this.#link = {
      idleMs,
      sendData: (id, data, sent) => this.#send({ type: Type.data, flags: 0, id, length: data.length }, data, sent),
      sendControl: (header) => this.#sendControl(header),
      forget: (id) => this.#streams.delete(id),
    };
    const keepAlive = setInterval(() => {
      if (++this.#silentPeriods > 2) socket.destroy();
      else if (this.#silentPeriods === 2) this.#sendControl({ type: Type.ping, flags: Flag.syn, id: 0, length: 0 });
    }, idleMs);
    socket.on('data', (chunk: Buffer) => this.#receive(chunk)).resume();
    socket.once('end', () => this.close());
    socket.once('close', () => {
      clearInterval(keepAlive);
      this.close();
    });
  }

  /**
   * Resolves to the first stream that the client opens. Any further stream is reset, so an unauthenticated client can
   * fill only one window.
   */
  accept(): Promise<YamuxStream> {
    return this.#first.promise;
  }

  open(): YamuxStream {
    if (this.#lastOpenedId + 2 > MAX_UINT32) this.close('the connection has used up its stream IDs');
    if (!this.#mayOpen) throw new ComitiaError('unavailable', 'the connection is closing');
    if (this.#streams.size > MAX_OPENED_STREAMS)
      throw new ComitiaError('overloaded', `the connection has its limit of ${MAX_OPENED_STREAMS} sidechannels`);
    // The server's IDs are even.
    this.#lastOpenedId += 2;
    return this.#add(this.#lastOpenedId, Flag.syn, WINDOW_BYTES);
  }

  /** Breaks off every stream. What has been sent still reaches a client that goes on reading. */
  close(why = 'the connection has closed'): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#mayOpen = false;
    const error = new ComitiaError('unavailable', why);
    this.#first.reject(error);
    for (const stream of this.#streams.values()) stream.destroy(error);
    this.#socket.end().resume();
  }

  #add(id: number, flags: number, window: number): YamuxStream {
    const stream = new YamuxStream(id, this.#link, window);
    this.#streams.set(id, stream);
    this.#sendControl({ type: Type.windowUpdate, flags, id, length: window - WINDOW_BYTES });
    return stream;
  }

  #receive(chunk: Buffer): void {
    let rest = chunk;
    while (rest.length > 0 && !this.#isClosed) {
      this.#silentPeriods = 0;
      rest = this.#frame ? this.#takeData(this.#frame, rest) : this.#takeHeader(rest);
    }
  }

  #takeData(frame: DataFrame, bytes: Buffer): Buffer {
    const data = bytes.subarray(0, frame.left);
    frame.left -= data.length;
    frame.stream?.onData(data);
    if (frame.left === 0) {
      this.#frame = undefined;
      frame.stream?.onFlags(frame.flags);
    }
    return bytes.subarray(data.length);
  }

  #takeHeader(bytes: Buffer): Buffer {
    const missing = HEADER_BYTES - this.#partialHeader.length;
    const raw = Buffer.concat([this.#partialHeader, bytes.subarray(0, missing)]);
    this.#partialHeader = raw.length < HEADER_BYTES ? raw : NO_BYTES;
    if (raw.length === HEADER_BYTES) {
      const fault = raw[0] === VERSION ? this.#handle(decodeHeader(raw)) : 'a frame has an unknown version';
      if (fault) {
        this.#sendControl({ type: Type.goAway, flags: 0, id: 0, length: PROTOCOL_ERROR });
        this.close(`the client has broken the yamux protocol: ${fault}`);
      }
    }
    return bytes.subarray(missing);
  }

  /** Returns what is wrong with the frame, if anything is. */
  #handle(header: Header): string | undefined {
    switch (header.type) {
      case Type.data:
      case Type.windowUpdate:
        return this.#handleForStream(header);
      case Type.ping:
        if (header.flags & Flag.syn) this.#sendControl({ ...header, flags: Flag.ack });
        return undefined;
      case Type.goAway:
        this.#mayOpen = false;
        return undefined;
      default:
        return 'a frame has an unknown type';
    }
  }

  #handleForStream({ type, flags, id, length }: Header): string | undefined {
    if (flags & Flag.syn) {
      if (id % 2 === 0 || this.#streams.has(id)) return `it may not open stream ${id}`;
      if (this.#hasAccepted) this.#sendControl({ type: Type.windowUpdate, flags: Flag.rst, id, length: 0 });
      else this.#first.resolve(this.#add(id, Flag.ack, STREAM_WINDOW_BYTES));
      this.#hasAccepted = true;
    }
    // The stream may be gone: frames that were in flight when it ended are not an error.
    const stream = this.#streams.get(id);
    if (type === Type.data && length > 0) {
      if (length > (stream?.receiveWindow ?? WINDOW_BYTES)) return `it sent more than the window of stream ${id}`;
      this.#frame = { stream, flags, left: length };
    } else if (stream) {
      if (stream.sendWindow + length > MAX_UINT32) return `it overflowed the window of stream ${id}`;
      stream.onWindowUpdate(length);
      stream.onFlags(flags);
    }
    return undefined;
  }

  #sendControl(header: Header): void {
    if (this.#isClosed) return;
    if (++this.#unsentControlFrames > MAX_UNSENT_CONTROL_FRAMES) this.#socket.pause();
    this.#send(header, NO_BYTES, () => {
      if (--this.#unsentControlFrames === 0) this.#socket.resume();
    });
  }

  #send(header: Header, data: Buffer, sent: () => void): void {
    if (this.#socket.writable) this.#socket.write(Buffer.concat([encodeHeader(header), data]), sent);
  }
}

/**
 * One stream of a session. Destroying it resets the stream, and the client may then drop data that it has not read yet.
 */
export class YamuxStream extends Duplex {
  receiveWindow: number;
  sendWindow = WINDOW_BYTES;
  readonly #id: number;
  readonly #link: Link;
  readonly #fullWindow: number;
  /** What the reader has not asked for yet. It is one buffer, so that tiny frames cost no more than large ones. */
  #backlog?: Buffer;
  #backlogBytes = 0;
  #isWanted = false;
  #isDiscarding = false;
  #write?: { rest: Buffer; isSending: boolean; done: Callback };
  #hasSentFin = false;
  #hasReceivedFin = false;
  #wasReset = false;
  #linger?: NodeJS.Timeout;

  constructor(id: number, link: Link, window: number) {
    super({ readableHighWaterMark: 1, autoDestroy: false });
    this.#id = id;
    this.#link = link;
    this.#fullWindow = window;
    this.receiveWindow = window;
    // The stream may fail while it has no reader. A later reader finds the error in `errored`.
    this.on('error', ignore);
  }

  /**
   * Ends the stream after what has been written. What the client still sends is dropped, so that it gets to read its
   * answer. If it has not closed its side after `idleMs`, the stream is reset.
   */
  close(): void {
    if (this.destroyed) return;
    this.#isDiscarding = true;
    this.#backlog = undefined;
    this.#backlogBytes = 0;
    this.#grantWindow();
    this.#linger = setTimeout(() => this.destroy(), this.#link.idleMs);
    this.end(() => this.#destroyIfClosed());
  }

  onData(data: Buffer): void {
    this.receiveWindow -= data.length;
    // HashiCorp's library can let a write slip out after its FIN.
    if (this.destroyed || this.#hasReceivedFin) return;
    if (this.#isWanted && !this.#isDiscarding) {
      this.#isWanted = false;
      this.push(unshared(data));
    } else if (!this.#isDiscarding) {
      const needed = this.#backlogBytes + data.length;
      if (!this.#backlog || this.#backlog.length < needed)
        this.#backlog = Buffer.concat([this.#backlog ?? NO_BYTES], Math.min(2 * needed, this.#fullWindow));
      this.#backlogBytes += data.copy(this.#backlog, this.#backlogBytes);
    }
    this.#grantWindow();
  }

  onWindowUpdate(bytes: number): void {
    this.sendWindow += bytes;
    this.#sendNextFrame();
  }

  onFlags(flags: number): void {
    if (flags & Flag.rst) {
      this.#wasReset = true;
      this.destroy(new ComitiaError('unavailable', 'the client has reset the stream'));
    } else if (flags & Flag.fin && !this.#hasReceivedFin) {
      this.#hasReceivedFin = true;
      if (this.#isWanted) this.push(null);
      this.#destroyIfClosed();
    }
  }

  override _read(): void {
    const backlog = this.#backlog?.subarray(0, this.#backlogBytes);
    this.#backlog = undefined;
    this.#backlogBytes = 0;
    if (backlog) this.push(unshared(backlog));
    else if (this.#hasReceivedFin) this.push(null);
    else this.#isWanted = true;
    this.#grantWindow();
  }

  override _writev(chunks: { chunk: Buffer }[], done: Callback): void {
    this.#write = { rest: Buffer.concat(chunks.map(({ chunk }) => chunk)), isSending: false, done };
    this.#sendNextFrame();
  }

  override _final(done: Callback): void {
    this.#hasSentFin = true;
    this.#sendControl(Flag.fin);
    done();
  }

  override _destroy(error: Error | null, done: Callback): void {
    clearTimeout(this.#linger);
    this.#link.forget(this.#id);
    if (!this.#wasReset && !(this.#hasSentFin && this.#hasReceivedFin)) this.#sendControl(Flag.rst);
    const write = this.#write;
    this.#write = undefined;
    write?.done(error ?? new Error('the stream was reset'));
    done(error);
  }

  #destroyIfClosed(): void {
    if (this.#isDiscarding && this.writableFinished && this.#hasReceivedFin) this.destroy();
  }

  /** Extends the client's window by what the reader has consumed, once that is at least half of the window. */
  #grantWindow(): void {
    const taken = this.#fullWindow - this.receiveWindow - this.#backlogBytes;
    if (taken < this.#fullWindow / 2 || this.#hasReceivedFin || this.destroyed) return;
    this.receiveWindow += taken;
    this.#sendControl(0, taken);
  }

  /** Waits for the socket as well as for the window, since a client may grant any window and then not read. */
  #sendNextFrame(): void {
    const write = this.#write;
    if (!write || write.isSending) return;
    if (write.rest.length === 0) {
      this.#write = undefined;
      write.done();
    } else if (this.sendWindow > 0) {
      const data = write.rest.subarray(0, Math.min(this.sendWindow, MAX_FRAME_BYTES));
      write.rest = write.rest.subarray(data.length);
      write.isSending = true;
      this.sendWindow -= data.length;
      this.#link.sendData(this.#id, data, () => {
        write.isSending = false;
        this.#sendNextFrame();
      });
    }
  }

  #sendControl(flags: number, length = 0): void {
    this.#link.sendControl({ type: Type.windowUpdate, flags, id: this.#id, length });
  }
}

function decodeHeader(raw: Buffer): Header {
  return { type: raw.readUInt8(1), flags: raw.readUInt16BE(2), id: raw.readUInt32BE(4), length: raw.readUInt32BE(8) };
}

function encodeHeader({ type, flags, id, length }: Header): Buffer {
  const raw = Buffer.alloc(HEADER_BYTES);
  raw.writeUInt8(VERSION, 0);
  raw.writeUInt8(type, 1);
  raw.writeUInt16BE(flags, 2);
  raw.writeUInt32BE(id, 4);
  raw.writeUInt32BE(length, 8);
  return raw;
}

/** A reader may keep many small chunks, and each would hold on to the whole buffer that it is a view of. */
function unshared(chunk: Buffer): Buffer {
  return chunk.length * 2 < chunk.buffer.byteLength ? Buffer.from(chunk) : chunk;
}

/** A multiplexing client that can misbehave in ways that Gitaly's own cannot. It shares no code with the server. */

import { EventEmitter, once } from 'node:events';
import { connect, createServer } from 'node:net';
import { bearer, bytes, Gitaly, outcomeOf, text } from './client.js';

export const [DATA, WINDOW_UPDATE, PING, GO_AWAY] = [0, 1, 2, 3];
export const [SYN, ACK, FIN, RST] = [1, 2, 4, 8];
export const WINDOW = 256 * 1024;

/** `body` is the data, or the number in the header's last field. */
export function frame(type, flags, id, body = 0) {
  const header = Buffer.from([0, type, 0, flags, ...Array(8).fill(0)]);
  header.writeUInt32BE(id, 4);
  header.writeUInt32BE(body.length ?? body, 8);
  return Buffer.isBuffer(body) ? Buffer.concat([header, body]) : header;
}

/** A connection that has sent the greeting. It emits `frame`, and keeps all `frames`. */
export class Frames extends EventEmitter {
  frames = [];

  constructor(address, greeting = 'backchannel') {
    super();
    const [host, port] = address.split(':');
    this.socket = connect({ host, port, noDelay: true }).on('error', () => {});
    this.closed = new Promise((resolve) => this.socket.on('close', resolve));
    this.socket.write(greeting);
    let rest = Buffer.alloc(0);
    this.setMaxListeners(0).socket.on('data', (chunk) => {
      rest = Buffer.concat([rest, chunk]);
      while (rest.length >= 12) {
        const [type, flags, id, length] = [rest[1], rest.readUInt16BE(2), rest.readUInt32BE(4), rest.readUInt32BE(8)];
        const end = 12 + (type === DATA ? length : 0);
        if (rest.length < end) break;
        this.frames.push({ type, flags, id, length, data: rest.subarray(12, end) });
        rest = rest.subarray(end);
        this.emit('frame', this.frames.at(-1));
      }
    });
  }

  send(...parts) {
    this.socket.write(frame(...parts));
  }

  /** The first frame, past or future, that matches. */
  async find(matches) {
    while (!this.frames.some(matches)) await once(this, 'frame');
    return this.frames.find(matches);
  }
}

/** Stream 1 is relayed to `gitaly`, an ordinary client. */
export class Multiplexed extends Frames {
  #sidechannels = 0n;

  static async dial(address) {
    const session = new Multiplexed(address);
    session.send(WINDOW_UPDATE, SYN, 1, 2 ** 30);
    session.on('frame', ({ type, flags, length }) => {
      if (type === PING && flags & SYN) session.send(PING, ACK, 0, length);
    });
    const relay = createServer((near) => {
      relay.close();
      near.on('error', () => {}).on('data', (data) => session.send(DATA, 0, 1, data));
      near.on('end', () => session.socket.end());
      const forward = ({ id, data }) => id === 1 && near.write(data);
      session.on('frame', forward).frames.forEach(forward);
      void session.closed.then(() => near.end());
    });
    await once(relay.listen(0, '127.0.0.1'), 'listening');
    session.relay = relay;
    session.gitaly = new Gitaly(`127.0.0.1:${relay.address().port}`);
    return session;
  }

  close() {
    this.gitaly.close();
    this.relay.close();
    this.socket.destroy();
  }

  /** Starts a fetch, and gives its sidechannel `answer`. The server gets no more window than `grant` gives it. */
  async fetch(method, request, answer = 'ok') {
    // Beyond what a double can hold.
    const number = 2n ** 62n + ++this.#sidechannels;
    const call = this.gitaly.open(method, bearer(), { 'gitaly-sidechannel-id': String(number) });
    const outcome = outcomeOf(call.end(request));
    const greeting = Buffer.concat([bytes('sidechannel'), Buffer.from(number.toString(16), 'hex')]);
    const { id } = await this.find(({ data }) => data.equals(greeting));
    this.send(DATA, ACK, id, bytes(answer));
    const own = () => this.frames.filter((other) => other.id === id);
    return {
      id,
      call,
      outcome,
      write: (data) => this.send(DATA, 0, id, bytes(data)),
      grant: (size) => this.send(WINDOW_UPDATE, 0, id, size),
      size: () => own().reduce((sum, { data }) => sum + data.length, 0),
      received: () => text(Buffer.concat(own().map(({ data }) => data))).slice(greeting.length),
      flagged: (flag) => this.find((other) => other.id === id && other.flags & flag),
    };
  }
}

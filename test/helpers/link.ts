import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** A TCP proxy on loopback that can be cut. A cut link is silent, as in a partition: it closes nothing. */
export class Link {
  address = '';
  /** How long the bytes take in each direction. Lower it only while nothing is under way. */
  delayMs = 0;
  #server = createServer({ noDelay: true, allowHalfOpen: true }, (socket) => this.#accept(socket));
  #sockets = new Set<Socket>();
  /** What would have happened since the cut, in order. */
  #delayed?: (() => unknown)[];

  constructor(readonly target: () => string | undefined) {}

  /** `target()` is the `HOST:PORT` behind it, once there is one. */
  static async start(target: () => string | undefined): Promise<Link> {
    const link = new Link(target);
    await once(link.#server.listen(0, '127.0.0.1'), 'listening');
    link.address = `127.0.0.1:${(link.#server.address() as AddressInfo).port}`;
    return link;
  }

  cut(): void {
    this.#delayed ??= [];
  }

  /** What was sent meanwhile arrives late. With `reset` it is lost, and the connections break. */
  heal(reset = false): void {
    const delayed = this.#delayed ?? [];
    this.#delayed = undefined;
    if (reset) for (const socket of this.#sockets) socket.destroy();
    else for (const step of delayed) step();
  }

  close(): void {
    this.heal(true);
    this.#server.close();
  }

  #accept(near: Socket): void {
    const [host, port] = this.target()?.split(':') ?? [];
    if (!host) {
      near.destroy();
      return;
    }
    const far = connect({ host, port: Number(port), noDelay: true, allowHalfOpen: true });
    this.#relay(near, far);
    this.#relay(far, near);
  }

  #relay(from: Socket, to: Socket): void {
    const arrive = (step: () => unknown) => (this.#delayed ? this.#delayed.push(step) : step());
    const pass = (step: () => unknown) => (this.delayMs > 0 ? setTimeout(arrive, this.delayMs, step) : arrive(step));
    this.#sockets.add(from);
    from.on('error', () => {});
    from.on('data', (bytes) => pass(() => to.write(bytes)));
    from.on('end', () => pass(() => to.end()));
    from.on('close', () => {
      this.#sockets.delete(from);
      pass(() => to.destroySoon());
    });
  }
}

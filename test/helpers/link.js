import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** A TCP proxy on loopback that can be cut. A cut link is silent, as in a partition: it closes nothing. */
export class Link {
  #server = createServer({ noDelay: true, allowHalfOpen: true }, (socket) => this.#accept(socket));
  #sockets = new Set();
  /** What would have happened since the cut, in order. */
  #delayed;

  /** `target()` is the `HOST:PORT` behind it, once there is one. */
  static async start(target) {
    const link = Object.assign(new Link(), { target });
    await once(link.#server.listen(0, '127.0.0.1'), 'listening');
    link.address = `127.0.0.1:${link.#server.address().port}`;
    return link;
  }

  cut() {
    this.#delayed ??= [];
  }

  /** What was sent meanwhile arrives late. With `reset` it is lost, and the connections break. */
  heal(reset = false) {
    const delayed = this.#delayed ?? [];
    this.#delayed = undefined;
    if (reset) for (const socket of this.#sockets) socket.destroy();
    else for (const step of delayed) step();
  }

  close() {
    this.heal(true);
    this.#server.close();
  }

  #accept(near) {
    const [host, port] = this.target()?.split(':') ?? [];
    if (!host) return void near.destroy();
    const far = connect({ host, port: Number(port), noDelay: true, allowHalfOpen: true });
    this.#relay(near, far);
    this.#relay(far, near);
  }

  #relay(from, to) {
    const pass = (step) => (this.#delayed ? this.#delayed.push(step) : step());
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

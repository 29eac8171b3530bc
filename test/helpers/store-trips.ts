import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import type { CreatedToken } from '../../dist/api/access.js';
import { type Cluster, TOKEN } from './cluster.js';
import { Repo } from './git.js';

/** What a coordinator asks every few seconds or more often, whether or not it has requests. */
export const POLLS =
  /(from|into) "(push_mirrors|webhooks|coordinators|audit_inbox|nodes)"|"measured" = 0|"verified_at" </;

/** A proxy on loopback in front of PostgreSQL. It counts a round trip whenever a client begins to speak again. */
export class TripCounter {
  trips = 0;
  url = '';
  readonly #sockets = new Set<Socket>();
  readonly #server = createServer({ noDelay: true });

  static async start(databaseUrl: string): Promise<TripCounter> {
    const counter = new TripCounter();
    const url = new URL(databaseUrl);
    const port = Number(url.port);
    counter.#server.on('connection', (client) => counter.#relay(client, connect(port, '127.0.0.1').setNoDelay()));
    await once(counter.#server.listen(0, '127.0.0.1'), 'listening');
    url.port = String((counter.#server.address() as AddressInfo).port);
    counter.url = url.href;
    return counter;
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
    this.#server.close();
  }

  #relay(client: Socket, server: Socket): void {
    let isAnswered = true;
    client.on('data', (bytes: Buffer) => {
      if (isAnswered && !POLLS.test(bytes.toString('latin1'))) this.trips++;
      isAnswered = false;
    });
    server.on('data', () => {
      isAnswered = true;
    });
    for (const socket of [client, server]) this.#sockets.add(socket.on('error', () => {}));
    client.pipe(server).pipe(client);
  }
}

/**
 * Counts the round trips of a small push and of the fetch that brings it to another clone, both with the real Git. The
 * coordinator also queries the store in the background, so each count is the lowest of several attempts. With
 * `unasked`, Git sends its token before the coordinator has asked for one.
 */
export async function tripsOfGit(
  cluster: Cluster,
  trips: () => number,
  { asAdmin = false, unasked = false, attempts = 5 } = {},
): Promise<{ push: number; fetch: number }> {
  const { name, client } = await cluster.seed();
  const grant = { name, role: 'write', repos: [name], expiresIn: null };
  const token = asAdmin ? TOKEN : (await cluster.ok<CreatedToken>('POST', '/tokens', grant)).token;
  const url = cluster.gitUrl(name).replace(TOKEN, token);
  const other = await Repo.clone(cluster.dir, url, '--bare');
  const count = async (repo: Repo, ...args: string[]): Promise<number> => {
    const before = trips();
    await repo.git(...(unasked ? ['-c', `http.extraHeader=Authorization: Bearer ${token}`] : []), ...args);
    return trips() - before;
  };
  const fewest = { push: Number.POSITIVE_INFINITY, fetch: Number.POSITIVE_INFINITY };
  for (let attempt = 0; attempt < attempts; attempt++) {
    await client.commit(`change ${attempt}`);
    fewest.push = Math.min(fewest.push, await count(client, 'push', url, 'main'));
    fewest.fetch = Math.min(fewest.fetch, await count(other, 'fetch', url, 'main:main'));
  }
  return fewest;
}

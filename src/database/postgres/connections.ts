import pg from 'pg';
import { Condition, ignore, onAbort } from '../../common/async.js';
import { Pipeline, type Reply, type Statement } from './pipeline.js';
import type { Host } from './url.js';

const IDLE_MS = 300_000;
/** For this long after the server has refused one more connection, the open ones are shared instead. */
const FULL_MS = 5000;
const TOO_MANY_CONNECTIONS = '53300';

/** One connection. It closes on any error, which also rolls back its transaction unless that is being committed. */
export class Connection {
  readonly #client: pg.Client;
  #running?: Pipeline;
  #closed?: Error;

  constructor(
    connectionString: string,
    connectionTimeoutMillis: number,
    readonly onClose: (connection: Connection) => void,
  ) {
    const settings = { connectionTimeoutMillis, application_name: 'comitia', keepAlive: true };
    this.#client = new pg.Client({ connectionString, ...settings });
    this.#client.on('error', (error) => this.close(error));
    this.#client.on('notice', (notice) => this.#running?.handleNotice(notice));
  }

  async open(): Promise<void> {
    await this.#client.connect();
  }

  /** It never rejects. */
  async run(statements: Statement[], timeoutMs: number): Promise<Reply> {
    if (this.#closed) return { results: [], error: this.#closed };
    const pipeline = new Pipeline(statements);
    const timer = setTimeout(() => this.close(noAnswerFor(timeoutMs)), timeoutMs);
    this.#running = pipeline;
    this.#client.query(pipeline);
    const reply = await pipeline.reply;
    this.#running = undefined;
    clearTimeout(timer);
    if (reply.error) this.close(reply.error);
    return reply;
  }

  /** It does not wait for the server, which may be frozen. */
  close(why: Error): void {
    if (this.#closed) return;
    this.#closed = why;
    this.#running?.handleError(why);
    // A client that is still connecting would not report its failure after a goodbye.
    if (this.#client.getTransactionStatus()) this.#client.end().catch(ignore);
    this.#client.connection.stream.on('error', ignore).destroy(why);
    this.onClose(this);
  }
}

export function noAnswerFor(ms: number): Error {
  return new Error(`no answer for ${ms / 1000} s`);
}

/** The connections to one host, which all close when the signal aborts. Their users limit how many there are. */
export class Connections {
  readonly #open = new Set<Connection>();
  /** With the timer that closes each. */
  readonly #idle = new Map<Connection, NodeJS.Timeout>();
  readonly #freed = new Condition();
  #fullAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly host: Host,
    readonly connectMs: number,
    readonly signal: AbortSignal,
  ) {
    onAbort(signal, () => {
      for (const connection of this.#open) connection.close(signal.reason);
    });
  }

  /** Returns the connection that was used last, so that spare ones time out, or else a new connection. */
  async take(): Promise<Connection> {
    for (let refusals = 0; ; ) {
      const connection = [...this.#idle.keys()].at(-1);
      if (connection) {
        this.#wake(connection);
        return connection;
      }
      const fullFor = this.#fullAt + FULL_MS - performance.now();
      if (fullFor > 0 && this.#open.size > 0) {
        await this.#freed.wait(fullFor);
        continue;
      }
      try {
        return await this.#connect();
      } catch (error) {
        const isFull = error instanceof pg.DatabaseError && error.code === TOO_MANY_CONNECTIONS;
        if (!isFull || this.#open.size === 0 || ++refusals === 2) throw error;
        this.#fullAt = performance.now();
      }
    }
  }

  release(connection: Connection): void {
    if (!this.#open.has(connection)) return;
    const timer = setTimeout(() => connection.close(new Error('the connection was idle')), IDLE_MS);
    this.#idle.set(connection, timer);
    this.#freed.notify();
  }

  #wake(connection: Connection): void {
    clearTimeout(this.#idle.get(connection));
    this.#idle.delete(connection);
  }

  async #connect(): Promise<Connection> {
    const [first = '', second] = this.host.urls;
    try {
      return await this.#connectTo(first);
    } catch (error) {
      if (second === undefined || !isTurnedAway(error)) throw error;
      return this.#connectTo(second).catch((later: unknown) => Promise.reject(lacksTls(later) ? error : later));
    }
  }

  async #connectTo(url: string): Promise<Connection> {
    this.signal.throwIfAborted();
    const connection = new Connection(url, this.connectMs, (closed) => {
      this.#wake(closed);
      this.#open.delete(closed);
      this.#freed.notify();
    });
    this.#open.add(connection);
    await connection.open().catch((error: Error) => {
      connection.close(error);
      throw error;
    });
    return connection;
  }
}

function lacksTls(error: unknown): boolean {
  return error instanceof Error && error.message === 'The server does not support SSL connections';
}

/** Whether the server wants TLS the other way. 28000 is a refusal by pg_hba.conf, and 08P01 is PgBouncer's. */
function isTurnedAway(error: unknown): boolean {
  return lacksTls(error) || (error instanceof pg.DatabaseError && ['28000', '08P01'].includes(error.code ?? ''));
}

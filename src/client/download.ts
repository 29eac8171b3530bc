import type { Exchange } from './exchange.js';

/**
 * A response of raw bytes. It can be read once, and holds a connection until it is read to its end or the loop is left.
 */
export class Download implements AsyncIterable<Uint8Array> {
  readonly #exchange: Exchange;
  /** The commit that the revision named. */
  readonly commit: string;
  /** For a file: its object ID, and its mode as Git prints it. */
  readonly blob?: string;
  readonly mode?: string;

  constructor(exchange: Exchange) {
    this.#exchange = exchange;
    const commit = exchange.header('comitia-commit');
    if (commit === undefined) throw exchange.unanswered("the bytes that came are not Comitia's");
    this.commit = commit;
    this.blob = exchange.header('comitia-blob');
    this.mode = exchange.header('comitia-mode');
  }

  [Symbol.asyncIterator](): AsyncIterator<Uint8Array> {
    return this.#exchange.chunks();
  }

  text(): Promise<string> {
    return this.#exchange.text();
  }

  async bytes(): Promise<Uint8Array> {
    const chunks: Uint8Array[] = [];
    for await (const chunk of this) chunks.push(chunk);
    return new Uint8Array(await new Blob(chunks).arrayBuffer());
  }
}

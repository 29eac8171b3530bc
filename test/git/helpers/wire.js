/** Git's HTTP protocol by hand, for what the stock client never sends. Packets are latin1 strings. */

import { request as httpRequest } from 'node:http';
import { TOKEN } from '../../helpers/cluster.js';

export const FLUSH = '0000';

export const bytes = (part) => (Buffer.isBuffer(part) ? part : Buffer.from(part, 'latin1'));

export function packet(payload) {
  return (payload.length + 4).toString(16).padStart(4, '0') + payload;
}

/** The payloads, without the special packets. Throws if the framing is broken. */
export function payloads(text) {
  const found = [];
  for (let at = 0; at < text.length; ) {
    const length = Number(`0x${text.slice(at, at + 4)}`);
    if (!(at + length <= text.length)) throw new Error(`not a packet: ${JSON.stringify(text.slice(at, at + 200))}`);
    if (length > 4) found.push(text.slice(at + 4, at + length));
    at += Math.max(length, 4);
  }
  return found;
}

export function band(text, number) {
  return payloads(text)
    .filter((payload) => payload.charCodeAt(0) === number)
    .map((payload) => payload.slice(1))
    .join('');
}

/** The lines of a push's report. */
export function reportIn(text) {
  return payloads(band(text, 1)).map((line) => line.trimEnd());
}

/** `commands` are `[old, new, ref]`. */
export function pushBody(commands, pack = '', capabilities = 'report-status side-band-64k') {
  const lines = commands.map((command, index) => packet(command.join(' ') + (index === 0 ? `\0${capabilities}` : '')));
  return Buffer.concat([bytes(lines.join('') + FLUSH), bytes(pack)]);
}

export function fetchBody(protocol, ...wants) {
  const lines = wants.map((oid, index) => packet(`want ${oid}${protocol + index === 0 ? ' side-band-64k' : ''}\n`));
  return protocol === 2
    ? `${packet('command=fetch\n')}0001${lines.join('')}${packet('done\n')}${FLUSH}`
    : `${lines.join('')}${FLUSH}${packet('done\n')}`;
}

/** A request whose body the test writes at its own pace. */
export class Exchange {
  /** What has come of the answer so far. */
  text = '';

  constructor(cluster, method, path, headers = {}) {
    const { hostname, port } = new URL(cluster.url);
    const all = Object.entries({ authorization: `Bearer ${TOKEN}`, ...headers }).filter(([, value]) => value);
    this.request = httpRequest({ hostname, port, method, path, headers: Object.fromEntries(all), agent: false });
    /** Resolves when the answer begins. Nothing of its body is read before `answer` is called. */
    this.begun = new Promise((resolve) => this.request.on('response', resolve).on('error', () => resolve()));
  }

  static post(cluster, name, service, headers = {}) {
    const type = `application/x-git-${service}-request`;
    return new Exchange(cluster, 'POST', `/${name}.git/git-${service}`, { 'content-type': type, ...headers });
  }

  write(part) {
    return new Promise((resolve) => this.request.write(bytes(part), resolve));
  }

  end(part = '') {
    this.request.end(bytes(part));
    return this;
  }

  hangUp() {
    this.request.destroy();
  }

  /** `complete` is false if the connection ended before the answer did. */
  async answer() {
    const response = await this.begun;
    if (!response) return { complete: false };
    response.setEncoding('latin1').on('data', (text) => {
      this.text += text;
    });
    if (!response.closed) await new Promise((resolve) => response.on('error', () => {}).on('close', resolve));
    return { status: response.statusCode, headers: response.headers, text: this.text, complete: response.complete };
  }
}

export function get(cluster, path, headers) {
  return new Exchange(cluster, 'GET', path, headers).end().answer();
}

export function post(cluster, name, service, body, headers) {
  return Exchange.post(cluster, name, service, headers).end(body).answer();
}

/** Returns the report's lines. */
export async function rawPush(cluster, name, ...body) {
  return reportIn((await post(cluster, name, 'receive-pack', pushBody(...body))).text);
}

export const protocolHeader = (protocol) => (protocol === 2 ? { 'git-protocol': 'version=2' } : {});

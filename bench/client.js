/** A Git client that does next to no work of its own, so that the server is what is measured. */

import { hash, randomBytes, randomInt } from 'node:crypto';
import { Agent, request } from 'node:http';
import { deflateSync } from 'node:zlib';

export const TOKEN = 'benchmark-token-0123456789';
export const ZERO = '0'.repeat(40);
/** Spares a real client the first request, which the baseline does not ask for either. */
export const SIGNED_IN = ['-c', `http.extraHeader=Authorization: Bearer ${TOKEN}`];

const TYPES = { commit: 1, tree: 2, blob: 3, tag: 4 };
const FILES = 20;
const agent = new Agent({ keepAlive: true, timeout: 4000 });

export function send(method, url, type, body, token = TOKEN) {
  const headers = { authorization: `Bearer ${token}`, ...(body && { 'content-type': type }) };
  return new Promise((resolve, reject) => {
    const sent = request(url, { method, headers, agent }, (response) => {
      let text = '';
      response.setEncoding('latin1').on('error', reject);
      response.on('data', (chunk) => {
        text += chunk;
      });
      response.on('end', () => {
        if (response.statusCode < 300) resolve(text);
        else reject(new Error(`${method} ${url} answered ${response.statusCode}: ${text}`));
      });
    });
    sent.on('error', reject).end(body);
  });
}

export async function call(method, url, body) {
  return JSON.parse(await send(method, url, 'application/json', body && JSON.stringify(body)));
}

export function object(type, content) {
  const header = [(TYPES[type] << 4) | (content.length & 15)];
  for (let size = content.length >> 4; size > 0; size >>= 7) header.push(size & 127);
  const entry = Buffer.from(header.map((byte, index) => (index < header.length - 1 ? byte | 128 : byte)));
  return {
    oid: hash('sha1', Buffer.concat([Buffer.from(`${type} ${content.length}\0`), content])),
    packed: Buffer.concat([entry, deflateSync(content)]),
  };
}

/** The body of a push. A command is `[old, new, ref]`. */
export function pushBody(commands, objects = [], capabilities = 'report-status side-band-64k') {
  const lines = commands.map((command, index) => command.join(' ') + (index ? '' : `\0 ${capabilities}`));
  const packets = lines.map((line) => (line.length + 4).toString(16).padStart(4, '0') + line).join('');
  const header = Buffer.from('PACK\0\0\0\x02....');
  header.writeUInt32BE(objects.length, 8);
  const pack = Buffer.concat([header, ...objects.map(({ packed }) => packed)]);
  return Buffer.concat([Buffer.from(`${packets}0000`), pack, hash('sha1', pack, 'buffer')]);
}

/** Makes both requests of a push, and throws unless the report accepts `lastRef` and refuses nothing. */
export async function push(url, body, lastRef) {
  await send('GET', `${url}/info/refs?service=git-receive-pack`);
  const report = await send('POST', `${url}/git-receive-pack`, 'application/x-git-receive-pack-request', body);
  if (!report.includes(`ok ${lastRef}\n`) || report.includes('ng refs/'))
    throw new Error(`refused: ${report.slice(0, 300)}`);
}

/** A commit without a parent, which holds one file named `file`. */
export function commitOf(content) {
  const blob = object('blob', content);
  const tree = object('tree', Buffer.concat([Buffer.from('100644 file\0'), Buffer.from(blob.oid, 'hex')]));
  const who = 'Bench <bench@example.com> 1700000000 +0000';
  const commit = object('commit', Buffer.from(`tree ${tree.oid}\nauthor ${who}\ncommitter ${who}\n\nFile\n`));
  return { oid: commit.oid, objects: [commit, tree, blob] };
}

/** Pushes new commits to one branch. Each rewrites 1 to 10 files of 2 KB. */
export class Writer {
  tip = ZERO;
  #files = new Map();
  #ready = [];

  constructor(url, branch) {
    Object.assign(this, { url, ref: `refs/heads/${branch}` });
  }

  /** Builds pushes ahead of the time that is measured. */
  prepare(count) {
    while (this.#ready.length < count) {
      const first = randomInt(FILES);
      const blobs = Array.from({ length: randomInt(1, 11) }, (_, index) => {
        const blob = object('blob', Buffer.from(randomBytes(1024).toString('hex')));
        this.#files.set(`file-${10 + ((first + index) % FILES)}`, blob.oid);
        return blob;
      });
      const entries = [...this.#files]
        .sort()
        .flatMap(([name, oid]) => [Buffer.from(`100644 ${name}\0`), Buffer.from(oid, 'hex')]);
      const tree = object('tree', Buffer.concat(entries));
      const who = `Bench <bench@example.com> ${Math.floor(Date.now() / 1000)} +0000`;
      const parent = this.tip === ZERO ? '' : `parent ${this.tip}\n`;
      const commit = object(
        'commit',
        Buffer.from(`tree ${tree.oid}\n${parent}author ${who}\ncommitter ${who}\n\nChange\n`),
      );
      this.#ready.push(pushBody([[this.tip, commit.oid, this.ref]], [commit, tree, ...blobs]));
      this.tip = commit.oid;
    }
  }

  /** Returns the newest commit that has been built. */
  async push() {
    this.prepare(1);
    await push(this.url, this.#ready.shift(), this.ref);
    return this.tip;
  }
}

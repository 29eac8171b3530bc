/** A Git client that does next to no work of its own, so that the server is what is measured. */

import { hash } from 'node:crypto';
import { Agent, request } from 'node:http';
import { deflateSync } from 'node:zlib';

export const TOKEN = 'benchmark-token-0123456789';
export const ZERO = '0'.repeat(40);
/** Spares a real client the first request, which the baseline does not ask for either. */
export const SIGNED_IN = ['-c', `http.extraHeader=Authorization: Bearer ${TOKEN}`];

const TYPES = { commit: 1, tree: 2, blob: 3, tag: 4 };
const ID_DELTA = 7;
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

/** With a `base`, the object is packed as that `delta` against the object `oid`. */
export function object(type, content, base) {
  const data = base?.delta ?? content;
  const header = [((base ? ID_DELTA : TYPES[type]) << 4) | (data.length & 15)];
  for (let size = data.length >> 4; size > 0; size >>= 7) header.push(size & 127);
  const entry = Buffer.from(header.map((byte, index) => (index < header.length - 1 ? byte | 128 : byte)));
  return {
    oid: hash('sha1', Buffer.concat([Buffer.from(`${type} ${content.length}\0`), content])),
    packed: Buffer.concat([
      entry,
      Buffer.from(base?.oid ?? '', 'hex'),
      deflateSync(data, { chunkSize: data.length + 64 }),
    ]),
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

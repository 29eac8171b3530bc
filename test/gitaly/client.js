import { createHmac } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { Client, credentials, Metadata, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { protoPath as healthProto } from 'grpc-health-check';
// Plain Node runs this file for bridge.js, so it takes the compiled helper.
import { GITALY_TOKEN } from '../../.build/helpers/tokens.js';

const FILES = ['errors', 'ref', 'repository', 'server', 'smarthttp', 'ssh'].map((name) => `gitaly/${name}.proto`);

/** Bytes are Buffers in requests, and in responses too. */
export const PROTOS = loadSync([...FILES, 'google/rpc/status.proto', healthProto], {
  includeDirs: [fileURLToPath(new URL('../../proto', import.meta.url))],
  keepCase: true,
  enums: String,
  defaults: true,
});

/** By their bare names, which are distinct. */
export const METHODS = Object.fromEntries(
  Object.values(PROTOS).flatMap((definition) => (definition.format ? [] : Object.entries(definition))),
);

export const WITH_GRPC = ['--grpc-listen', '127.0.0.1:0'];

export const bytes = (text) => Buffer.from(text, 'latin1');
export const text = (buffer) => buffer.toString('latin1');
export const repositoryOf = (name, storage = 'default') => ({ storage_name: storage, relative_path: `${name}.git` });

export function bearer({ token = GITALY_TOKEN, skew = 0, version = 'v2' } = {}) {
  const time = String(Math.floor(Date.now() / 1000) + skew);
  return `Bearer ${version}.${createHmac('sha256', token).update(time).digest('hex')}.${time}`;
}

/** A client of every method. It knows the .proto files, and nothing else of the server. */
export class Gitaly {
  /** With `ca`, it dials with TLS. */
  constructor(address, ca) {
    this.client = new Client(address, ca ? credentials.createSsl(ca) : credentials.createInsecure(), {
      // Node refuses an IP address as the name of a TLS server.
      ...(ca && { 'grpc.ssl_target_name_override': 'localhost' }),
      'grpc.use_local_subchannel_pool': 1,
      'grpc.enable_http_proxy': 0,
    });
  }

  close() {
    this.client.close();
  }

  /** Starts a call. Every kind of method is the same on the wire, so each is a duplex stream here. */
  open(method, authorization = bearer(), headers = {}) {
    const { path, requestSerialize, responseDeserialize } = METHODS[method] ?? method;
    const metadata = new Metadata();
    if (authorization) metadata.set('authorization', authorization);
    for (const [name, value] of Object.entries(headers)) metadata.set(name, value);
    const stream = this.client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, metadata);
    stream.on('error', () => {});
    return Object.assign(stream, { status: new Promise((resolve) => stream.on('status', resolve)) });
  }

  /** Sends one request or a list of them. Returns what `outcomeOf` does. */
  call(method, requests, authorization) {
    const stream = this.open(method, authorization);
    for (const request of [requests].flat()) stream.write(request);
    return outcomeOf(stream.end());
  }

  /** Throws unless the status is OK, and returns the first response. */
  async ok(method, requests) {
    const { code, message, responses } = await this.call(method, requests);
    if (code !== 'OK') throw new Error(`${method} answered ${code}: ${message}`);
    return responses[0];
  }

  async code(...args) {
    return (await this.call(...args)).code;
  }
}

/** Reads a call to its end. `detail` is `{type, ...fields}`, if the status has one. */
export async function outcomeOf(stream) {
  const responses = [];
  const ended = new Promise((resolve) => stream.on('end', resolve));
  stream.on('data', (response) => responses.push(response)).resume();
  const [{ code, details: message, metadata }] = await Promise.all([stream.status, ended]);
  const outcome = { code: status[code], message, responses };
  const [encoded] = metadata.get('grpc-status-details-bin');
  if (!encoded) return outcome;
  const full = PROTOS['google.rpc.Status'].deserialize(encoded);
  if (full.code !== code || full.message !== message) throw new Error('the trailer holds another status');
  const type = full.details[0].type_url.replace('type.googleapis.com/', '');
  return { ...outcome, detail: { type, ...PROTOS[type].deserialize(full.details[0].value) } };
}

/** One field of all the responses, joined. */
export function joined({ responses }, field) {
  return text(Buffer.concat(responses.map((response) => response[field])));
}

export function packet(line) {
  return (line.length + 4).toString(16).padStart(4, '0') + line;
}

/** What a client sends to set `ref`, which is at `old`, to the HEAD of its clone. */
export async function pushBody(clone, ref, old) {
  const pack = await clone.git('pack-objects', '--revs', '--stdout', '-q', { input: 'HEAD\n', encoding: 'buffer' });
  const command = `${old} ${await clone.git('rev-parse', 'HEAD')} ${ref}\0report-status side-band-64k quiet`;
  return Buffer.concat([bytes(`${packet(command)}0000`), pack]);
}

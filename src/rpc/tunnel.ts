/** Coordinators reach each other through a CONNECT request to the HTTP listener, so they need no other port. */

import { type IncomingMessage, request as plainRequest } from 'node:http';
import { request as tlsRequest } from 'node:https';
import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { ignore } from '../common/async.js';
import { isAccepted } from '../common/secrets.js';
import type { Frame } from './channel.js';
import type { Membership } from './client.js';
import { credentialOf, Header, PROTOCOL_VERSION, protocolRefusal } from './wire.js';

/** An ordered connection that carries a channel. */
export interface Wire {
  send(frames: Frame[]): void;
  listen(receive: (frames: Frame[]) => void, closed: () => void): void;
  close(): void;
}

const TARGET = 'comitia-coordinator:1';

export function dialTunnel(
  address: string,
  { clusterId, secrets, tls }: Membership,
  signal: AbortSignal,
): Promise<Wire> {
  const headers = {
    // Node.js checks the certificate against this header. Its newer releases would otherwise set it to `TARGET`.
    host: address,
    [Header.credential]: credentialOf(secrets[0] ?? ''),
    [Header.cluster]: clusterId,
    [Header.protocol]: PROTOCOL_VERSION,
  };
  const options = { method: 'CONNECT', path: TARGET, headers, signal, agent: false };
  return new Promise((resolve, reject) => {
    const request = tls.identity
      ? tlsRequest(`https://${address}`, { ...options, ca: tls.ca })
      : plainRequest(`http://${address}`, options);
    request.on('error', reject).on('connect', ({ statusCode, statusMessage }, socket, head) => {
      if (statusCode === 200) return resolve(wireOf(socket, head));
      socket.destroy();
      reject(new Error(statusMessage));
    });
    request.end();
  });
}

/** Answers a CONNECT request. Returns undefined if the request is refused. */
export function acceptTunnel(
  { url, headers }: IncomingMessage,
  socket: Socket,
  head: Buffer,
  cluster: { id: string; secrets: readonly string[] },
): Wire | undefined {
  const refuse = (why: string): undefined =>
    void socket.on('error', ignore).end(`HTTP/1.1 403 ${why}\r\n\r\n`, () => socket.destroy());
  if (url !== TARGET) return refuse('this is no proxy');
  const isMember = (): boolean => isAccepted(headers[Header.credential] ?? '', cluster.secrets.map(credentialOf));
  if (!isMember()) return refuse('it has another cluster secret');
  if (headers[Header.cluster] !== cluster.id) return refuse('it belongs to another cluster');
  const tooNew = protocolRefusal(String(headers[Header.protocol]));
  if (tooNew) return refuse(tooNew.message);
  socket.write('HTTP/1.1 200 OK\r\n\r\n');
  return wireOf(socket, head, isMember);
}

/** Each message is a line of JSON. The connection is closed if the secret that opened it has been withdrawn. */
function wireOf(socket: Socket, head: Buffer, isMember = (): boolean => true): Wire {
  socket.on('error', ignore).setNoDelay().setTimeout(0).unshift(head);
  return {
    send: (frames) => void socket.write(`${lineOf(frames)}\n`),
    close: () => void socket.destroy(),
    listen(receive, closed) {
      socket.on('close', closed);
      createInterface({ input: socket })
        .on('error', ignore)
        .on('close', closed)
        .on('line', (line) => {
          if (socket.destroyed) return;
          try {
            if (!isMember()) throw new Error('its secret has been withdrawn');
            receive(JSON.parse(line));
          } catch {
            // The last line of a connection that broke is cut short.
            socket.destroy();
          }
        });
    },
  };
}

/** JSON does not escape U+2028 and U+2029, but newer releases of Node.js read them as the end of a line. */
function lineOf(frames: Frame[]): string {
  return JSON.stringify(frames).replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029');
}

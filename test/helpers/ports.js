import { once } from 'node:events';
import { createServer } from 'node:net';

/** For a program that cannot listen on port 0 and say what it got. */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await new Promise((closed) => server.close(closed));
  return port;
}

import { authenticateKey } from '../access/authenticate.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { EndedRequest } from '../monitor/monitor.js';
import { serveFetchSession } from '../operations/fetch.js';
import { reachRepository } from '../operations/names.js';
import { servePushSession } from '../operations/push.js';
import { parseCommand } from './command.js';
import type { Terminal } from './terminal.js';

export interface Request {
  fingerprint: string;
  /** Absent if the client asks for a shell. */
  command: string | undefined;
  /** `GIT_PROTOCOL` */
  protocol: string | undefined;
  requestId: string;
}

/** Runs one command. The key is looked up for each, since a connection may outlive it. */
export async function serveCommand(
  coordinator: Coordinator,
  request: Request,
  terminal: Terminal,
  notes: EndedRequest,
): Promise<void> {
  const { signal } = terminal;
  const authenticate = () => authenticateKey(coordinator.store, request.fingerprint);
  const principal = { ...(await authenticate()), requestId: request.requestId };
  notes.actor = principal.actor;
  if (request.command === undefined)
    throw new ComitiaError('invalid', `this key is known as ${principal.actor.name}, but there is no shell here`);
  const { service, repo: asked } = parseCommand(request.command);
  notes.route = service;
  notes.repo = asked;
  const pushes = service === 'git-receive-pack';
  const repo = await reachRepository(coordinator, principal.grant, pushes ? 'write' : 'read', asked);
  const input = terminal.input();

  if (pushes) {
    const push = { repo, ...principal, mayCreate: principal.grant.create, signal };
    return servePushSession(coordinator, push, { input, send: (bytes) => terminal.post(bytes) });
  }
  const readmit = async (id: string) => reachRepository(coordinator, (await authenticate()).grant, 'read', id);
  const fetch = { repo, options: { protocol: request.protocol }, signal, readmit };
  for await (const bytes of serveFetchSession(coordinator, fetch, input)) await terminal.send(bytes);
}

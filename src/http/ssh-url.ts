import type { Address } from '../common/network.js';

/** Given where a client reaches the cluster over HTTP, says where it does over SSH, without a trailing slash. */
export type SshUrlFor = (baseUrl: string) => string | undefined;

declare module 'fastify' {
  interface FastifyInstance {
    sshUrlFor: SshUrlFor;
  }
}

/** The guess for a coordinator without `--public-ssh-url`: its own SSH port, on the host that serves HTTP. */
export function guessSshUrl(baseUrl: string, listening: Address | undefined): string | undefined {
  if (!listening || !URL.canParse(baseUrl)) return undefined;
  return `ssh://git@${new URL(baseUrl).hostname}${listening.port === 22 ? '' : `:${listening.port}`}`;
}

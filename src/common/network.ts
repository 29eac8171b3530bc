import { isIPv6 } from 'node:net';

export interface Address {
  /** A name or an IP address, without brackets. */
  host: string;
  /** Listening on port 0 takes any free port. */
  port: number;
}

export interface Identity {
  cert: Buffer;
  key: Buffer;
}

/**
 * PEM text. A process listens with TLS when it has `identity`, and dials nodes with TLS when it has `ca`. Both are
 * replaced when their files change.
 */
export interface Tls {
  identity?: Identity;
  ca?: Buffer;
  onRenewal?(listener: (identity: Identity) => void): void;
}

export interface Listener {
  /** The address with the port that was really bound. */
  address: Address;
  /** Accepts nothing new, and resolves once the requests under way have ended. */
  close(): Promise<void>;
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

export const NODE_NAME = /^[A-Za-z0-9][\w.-]{0,62}$/;

/** Returns undefined unless the text is `HOST:PORT`. */
export function parseAddress(text: string): Address | undefined {
  const [, bracketed, plain, port] = /^(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})$/.exec(text) ?? [];
  const host = bracketed && isIPv6(bracketed) ? bracketed : plain;
  return host && Number(port) <= 65_535 ? { host, port: Number(port) } : undefined;
}

import { createPrivateKey, X509Certificate } from 'node:crypto';
import { BlockList, isIPv6 } from 'node:net';
import { createSecureContext } from 'node:tls';
import { messageOf } from '../../common/errors.js';
import { type Address, formatAddress, type Identity, type Tls } from '../../common/network.js';
import { UsageError } from '../exit.js';
import type { SECURITY } from './options.js';
import { renewFrom } from './renewal.js';
import type { Values } from './settings.js';
import { linesOf, readText } from './text-file.js';

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet('127.0.0.0', 8);
LOOPBACK.addAddress('::1', 'ipv6');

/** `localhost` is the only name that counts, since any other name may resolve to a public address, now or later. */
function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || LOOPBACK.check(host, isIPv6(host) ? 'ipv6' : 'ipv4');
}

/** Reads and parses a PEM file here, because OpenSSL's own errors name neither the file nor the option. */
function readPem<T>(path: string, flag: string, expected: string, open: (pem: Buffer) => T): [Buffer, T] {
  const pem = Buffer.from(`${linesOf(readText(path, flag)).join('\n')}\n`);
  try {
    return [pem, open(pem)];
  } catch {
    throw new UsageError(`${flag}: ${path} is not ${expected} in PEM format`);
  }
}

function readCertificate(path: string, flag: string): [Buffer, X509Certificate] {
  return readPem(path, flag, 'a certificate', (pem) => new X509Certificate(pem));
}

export function readCa(path: string | undefined): Buffer | undefined {
  return path === undefined ? undefined : readCertificate(path, '--tls-ca')[0];
}

function readIdentity(certFile: string | undefined, keyFile: string | undefined): Tls['identity'] {
  if (!certFile && !keyFile) return undefined;
  if (!certFile || !keyFile) throw new UsageError('--tls-cert and --tls-key go together; give both');
  const [cert, certificate] = readCertificate(certFile, '--tls-cert');
  const [key, privateKey] = readPem(keyFile, '--tls-key', 'an unencrypted private key', (pem) =>
    createPrivateKey({ key: pem, passphrase: '' }),
  );
  if (!certificate.checkPrivateKey(privateKey)) {
    throw new UsageError(`--tls-key: ${keyFile} is not the key of the first certificate in ${certFile}`);
  }
  try {
    // This also reads the rest of the chain, and refuses a key that is too weak.
    createSecureContext({ cert, key });
  } catch (error) {
    throw new UsageError(`--tls-cert: ${certFile} cannot be used: ${messageOf(error)}`);
  }
  return { cert, key };
}

/**
 * Reads the TLS files. It throws if any of `addresses` is beyond loopback and there is neither TLS nor `--insecure`.
 */
export function loadTls(
  values: Values<typeof SECURITY> & { 'tls-ca'?: string },
  addresses: (Address | undefined)[],
): Tls {
  const identity = readIdentity(values['tls-cert'], values['tls-key']);
  const exposed = addresses.find((address) => address && !isLoopback(address.host));
  if (exposed && !identity && !values.insecure) {
    throw new UsageError(
      `listening on ${formatAddress(exposed)}, beyond loopback, needs TLS (--tls-cert and --tls-key) or --insecure`,
    );
  }
  const listeners: ((identity: Identity) => void)[] = [];
  const tls: Tls = { identity, ca: readCa(values['tls-ca']) };
  if (identity) tls.onRenewal = (listener) => listeners.push(listener);
  const renewIdentity = (): void => {
    tls.identity = readIdentity(values['tls-cert'], values['tls-key']);
    for (const listener of listeners) listener(tls.identity as Identity);
  };
  renewFrom(values['tls-cert'], renewIdentity);
  renewFrom(values['tls-key'], renewIdentity);
  renewFrom(values['tls-ca'], () => {
    tls.ca = readCa(values['tls-ca']);
  });
  return tls;
}

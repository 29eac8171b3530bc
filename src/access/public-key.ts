import { createPublicKey, hash } from 'node:crypto';
import type { ParsedKey } from 'ssh2';
import { ComitiaError } from '../common/errors.js';
import { sshUtils } from './ssh-utils.js';

export interface PublicKey {
  /** The type and the key. */
  key: string;
  fingerprint: string;
  comment: string;
  /** The names of the `authorized_keys` options that precede the key. */
  options: string[];
}

const TYPES = ['ssh-ed25519', 'ecdsa-sha2-nistp256', 'ecdsa-sha2-nistp384', 'ecdsa-sha2-nistp521', 'ssh-rsa'];
const LEAST_RSA_BITS = 2048;

/** Options end at the first blank that is not within double quotes. */
const LINE =
  /^(?:(?<options>(?:[^\s"]|"(?:[^"\\]|\\.)*")+)\s+)??(?<type>(?:ssh|ecdsa|sk)-[\w@.-]+)\s+(?<data>[\w+/=]+)(?:\s+(?<comment>.*))?$/s;

/** No message quotes the input, which may be a private key. */
function refuse(why: string): ComitiaError {
  return new ComitiaError('invalid', `the key ${why}`);
}

export function describeKey(parsed: ParsedKey): Pick<PublicKey, 'key' | 'fingerprint'> {
  const blob = parsed.getPublicSSH();
  return {
    key: `${parsed.type} ${blob.toString('base64')}`,
    fingerprint: `SHA256:${hash('sha256', blob, 'base64').replace(/=+$/, '')}`,
  };
}

/** Parses the text of a `.pub` file, or of an `authorized_keys` file that has one key. */
export function parsePublicKey(text: string): PublicKey {
  if (/PRIVATE KEY-----|^PuTTY-User-Key-File/m.test(text)) throw refuse('is a private one: give the .pub file');
  if (/BEGIN (SSH2 |RSA )?PUBLIC KEY/.test(text))
    throw refuse("is not in OpenSSH's format: convert it with ssh-keygen -i");
  const lines = text
    .split(/[\r\n]/)
    .map((line) => line.trim())
    .filter((line) => line !== '' && !line.startsWith('#'));
  if (lines.length === 0) throw refuse('is empty');
  if (lines.length > 1) throw refuse(`must be one line, and there are ${lines.length}: add one key at a time`);
  const { options = '', type, data, comment = '' } = LINE.exec(lines[0] ?? '')?.groups ?? {};
  if (!type) throw refuse('is not a line of a .pub or authorized_keys file, such as "ssh-ed25519 AAAA... name"');
  if (!TYPES.includes(type)) throw refuse(`is not of one of the types ${TYPES.join(', ')}`);
  const names = options.replace(/"(?:[^"\\]|\\.)*"/gs, '').match(/[\w-]+/g) ?? [];
  if (names.some((name) => /^cert-authority$/i.test(name)))
    throw refuse('is a certificate authority, and SSH certificates are not served');

  const parsed = sshUtils().parseKey(`${type} ${data}`);
  const bits = parsed instanceof Error || parsed.type !== type ? undefined : bitsOf(parsed);
  if (parsed instanceof Error || bits === undefined) throw refuse('is damaged or cut short');
  if (bits < LEAST_RSA_BITS) throw refuse(`has ${bits} bits, and an RSA key needs ${LEAST_RSA_BITS}`);
  return { ...describeKey(parsed), comment, options: names };
}

/** The size of an RSA key, or infinity for other types. Undefined if the key is not valid. */
function bitsOf(parsed: ParsedKey): number | undefined {
  try {
    return createPublicKey(parsed.getPublicPEM()).asymmetricKeyDetails?.modulusLength ?? Number.POSITIVE_INFINITY;
  } catch {
    return undefined;
  }
}

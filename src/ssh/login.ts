import ssh2, { type AuthContext } from 'ssh2';
import { authenticateKey } from '../access/authenticate.js';
import { describeKey } from '../access/public-key.js';
import { ComitiaError } from '../common/errors.js';
import type { Store } from '../store/store.js';

/**
 * The fingerprint of the key, if the attempt may go on. An attempt without a signature only asks whether the key
 * would do. The user's name plays no part.
 */
export async function checkLogin(store: Store, attempt: AuthContext): Promise<string | undefined> {
  if (attempt.method !== 'publickey') return undefined;
  const { key, signature, blob, hashAlgo } = attempt;
  // RSA without a named hash is RSA with SHA-1.
  if (key.algo === 'ssh-rsa' && !hashAlgo) return undefined;
  const parsed = ssh2.utils.parseKey(`${key.algo} ${key.data.toString('base64')}`);
  if (parsed instanceof Error || parsed.type !== key.algo) return undefined;
  const { fingerprint } = describeKey(parsed);
  try {
    await authenticateKey(store, fingerprint);
  } catch (error) {
    // Each command looks the key up again. It can say that the store is down, whereas a login can only say "denied".
    if (ComitiaError.from(error).code !== 'unavailable') return undefined;
  }
  // For a signature that it cannot read, `verify` returns an Error.
  return !signature || parsed.verify(blob as Buffer, signature, hashAlgo) === true ? fingerprint : undefined;
}

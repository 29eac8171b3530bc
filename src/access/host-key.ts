import ssh2, { type ParsedKey } from 'ssh2';
import type { HostKeyView } from '../api/access.js';
import type { Store } from '../store/store.js';
import { describeKey } from './public-key.js';

/** The private key that every coordinator presents. It is made when it is first needed. */
export function hostKeyOf(store: Store): Promise<string> {
  return store.hostKeys.obtain('ssh-ed25519', () => ssh2.utils.generateKeyPairSync('ed25519').private);
}

export async function describeHostKey(store: Store): Promise<HostKeyView> {
  return describeKey(ssh2.utils.parseKey(await hostKeyOf(store)) as ParsedKey);
}

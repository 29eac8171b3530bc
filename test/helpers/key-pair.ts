import { generateKeyPairSync } from 'node:crypto';
import ssh2 from 'ssh2';

/** A key pair for SSH, made without `ssh-keygen`. It is ECDSA, since JGit by itself cannot read Ed25519. */
export function newKeyPair(): { private: string; public: string } {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const pem = privateKey.export({ type: 'sec1', format: 'pem' }).toString();
  const key = ssh2.utils.parseKey(pem.trim());
  if (key instanceof Error) throw key;
  return { private: pem, public: `${key.type} ${key.getPublicSSH().toString('base64')}` };
}

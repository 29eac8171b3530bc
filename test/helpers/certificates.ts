import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';

/** Makes `ca.pem` in a folder, and `cert.pem` and `key.pem` for these names, such as `IP:127.0.0.1`. */
export function makeCertificates(dir: string, names: string[]): void {
  mkdirSync(dir, { recursive: true });
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' ');
  const make = (name: string, key: string, cert: string, ...args: string[]) =>
    execFileSync('openssl', [...request, '-subj', `/CN=${name}`, '-keyout', key, '-out', cert, ...args], {
      cwd: dir,
      stdio: 'pipe',
    });
  make('CA', 'ca.key', 'ca.pem');
  const extensions = ['basicConstraints=CA:FALSE', `subjectAltName=${names.join(',')}`];
  const signed = ['-CA', join(dir, 'ca.pem'), '-CAkey', 'ca.key'];
  make('server', 'key.pem', 'cert.pem', ...signed, ...extensions.flatMap((extension) => ['-addext', extension]));
}

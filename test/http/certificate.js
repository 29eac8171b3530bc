import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** A self-signed certificate for `names`, such as `IP:127.0.0.1`, and the files that hold it. */
export function certificateFor(parent, names) {
  const dir = mkdtempSync(join(parent, 'tls-'));
  const [certFile, keyFile] = [join(dir, 'cert.pem'), join(dir, 'key.pem')];
  const request = ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-subj', '/CN=t'];
  const rest = ['-addext', `subjectAltName=${names}`, '-keyout', keyFile, '-out', certFile];
  execFileSync('openssl', [...request, ...rest], { stdio: 'ignore' });
  return { certFile, keyFile, cert: readFileSync(certFile), key: readFileSync(keyFile) };
}

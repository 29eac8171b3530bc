import { createRequire } from 'node:module';
import type ssh2 from 'ssh2';

/** Loads ssh2 on first use. It compiles WebAssembly as it loads, which a coordinator without SSH need not pay for. */
export function sshUtils(): typeof ssh2.utils {
  return (createRequire(import.meta.url)('ssh2') as typeof ssh2).utils;
}

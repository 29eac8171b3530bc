import { resolve } from 'node:path';
import { UsageError } from '../exit.js';
import { renewFrom } from './renewal.js';
import { linesOf, readText } from './text-file.js';

export const CLUSTER_SECRET = 'COMITIA_CLUSTER_SECRET';
export const ADMIN_TOKEN = 'COMITIA_ADMIN_TOKEN';
export const GITALY_TOKEN = 'COMITIA_GITALY_TOKEN';

export interface Secret {
  /** The first line is the secret to send, and any line is accepted. */
  lines: [string, ...string[]];
  /** Where the secret came from. Messages name this, and never quote the secret itself. */
  origin: string;
  file?: string;
}

function secretOf(text: string, origin: string, file?: string): Secret {
  const [first, ...others] = linesOf(text);
  if (first === undefined) throw new UsageError(`${origin} is empty`);
  return { lines: [first, ...others], origin, file };
}

export function readSecretFile(path: string, origin: string): Secret {
  return secretOf(readText(path, origin), `${origin}: ${path}`, resolve(path));
}

/** Reads `variable`, or the file that `variable_FILE` names. An empty variable counts as unset. */
export function findSecret(variable: string, env = process.env): Secret | undefined {
  const value = env[variable];
  const file = env[`${variable}_FILE`];
  if (value && file) throw new UsageError(`${variable} and ${variable}_FILE are both set; unset one`);
  if (file) return readSecretFile(file, `${variable}_FILE`);
  return value ? secretOf(value, variable) : undefined;
}

/** Tokens travel in headers. Refusing blanks also keeps a comment in the file from becoming a valid token. */
export function checkTokens(secret: Secret): Secret {
  if (secret.lines.some((line) => !/^[!-~]+$/.test(line))) {
    throw new UsageError(`${secret.origin} must hold one secret a line, of ASCII characters without blanks`);
  }
  return secret;
}

export function findTokens(variable: string): Secret | undefined {
  const secret = findSecret(variable);
  return secret && checkTokens(secret);
}

/**
 * Returns the tokens in a variable or its file. The array is updated in place when the file changes, so do not copy it.
 */
export function requireTokens(variable: string, purpose: string): string[] {
  const secret = findTokens(variable);
  if (!secret) throw new UsageError(`set ${variable} or ${variable}_FILE: ${purpose}`);
  const { lines, file } = secret;
  renewFrom(file, () => lines.splice(0, lines.length, ...(findTokens(variable) ?? secret).lines));
  return lines;
}

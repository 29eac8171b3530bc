import { readFileSync } from 'node:fs';
import { messageOf } from '../../common/errors.js';
import { UsageError } from '../exit.js';

export function decodeText(bytes: Uint8Array, what: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new UsageError(`${what} is not UTF-8 text; save it as UTF-8`);
  }
}

/** `origin` is the option or variable that named the file. */
export function readText(path: string, origin: string): string {
  let bytes: Buffer;
  try {
    bytes = readFileSync(path);
  } catch (error) {
    throw new UsageError(`${origin}: cannot read ${path}: ${messageOf(error)}`);
  }
  return decodeText(bytes, `${origin}: ${path}`);
}

/** The text's lines, trimmed, without the empty lines. */
export function linesOf(text: string): string[] {
  return text
    .split(/[\r\n]/)
    .map((line) => line.trim())
    .filter(Boolean);
}

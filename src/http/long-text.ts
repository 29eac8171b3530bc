/**
 * A string of a JSON body that may be as long as the body, such as a file's content. It is kept as UTF-8 in small
 * chunks, because one string of that size takes up to twice the memory, and every operation on it blocks.
 */

/// <reference lib="es2024.string" />

import type { Slices } from '../common/slices.js';

export class LongText {
  /** Each chunk has whole characters. */
  readonly chunks: Buffer[] = [];
  /** False if the text has a lone surrogate, which UTF-8 cannot hold. */
  isWellFormed = true;
  #highSurrogate = '';

  append(piece: string, isLast: boolean): void {
    const text = this.#highSurrogate + piece;
    const end = !isLast && /[\ud800-\udbff]/.test(text.slice(-1)) ? text.length - 1 : text.length;
    const whole = text.slice(0, end);
    this.#highSurrogate = text.slice(end);
    this.isWellFormed &&= whole.isWellFormed();
    this.chunks.push(Buffer.from(whole));
  }

  toString(): string {
    return this.chunks.join('');
  }

  /** Decodes the text, which it uses up. Returns undefined unless it is base64 in its one canonical form. */
  async takeBase64(slices: Slices): Promise<Buffer[] | undefined> {
    const decoded: Buffer[] = [];
    let rest = '';
    let isPadded = false;
    for (let chunk = this.chunks.shift(); chunk; chunk = this.chunks.shift()) {
      const text = rest + chunk.toString('latin1');
      const groups = text.slice(0, text.length - (text.length % 4));
      rest = text.slice(groups.length);
      if (groups === '') continue;
      const bytes = Buffer.from(groups, 'base64');
      if (isPadded || bytes.toString('base64') !== groups) return undefined;
      isPadded = groups.endsWith('=');
      decoded.push(bytes);
      if (slices.due) await slices.pause();
    }
    return rest === '' ? decoded : undefined;
  }
}

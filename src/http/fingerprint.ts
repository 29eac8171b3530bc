import { createHash } from 'node:crypto';
import { Slices } from '../common/slices.js';
import { LongText } from './long-text.js';

const HASHED_AT_ONCE = 64 * 1024;

/**
 * The SHA-256 hash of what `JSON.stringify` gives for a request, with each long text as a string. The store keeps these
 * hashes, so every release must compute the same one.
 */
export async function fingerprintOf(request: unknown): Promise<string> {
  const hash = createHash('sha256');
  let text = '';
  await new Slices().forEach(piecesOf(request), (piece) => {
    text += piece;
    if (text.length < HASHED_AT_ONCE) return;
    hash.update(text);
    text = '';
  });
  return hash.update(text).digest('hex');
}

function* piecesOf(value: unknown): Generator<string> {
  if (value instanceof LongText) {
    yield '"';
    for (const chunk of value.chunks) yield JSON.stringify(chunk.toString()).slice(1, -1);
    yield '"';
  } else if (Array.isArray(value)) {
    yield '[';
    for (const [index, item] of value.entries()) {
      if (index > 0) yield ',';
      yield* piecesOf(item);
    }
    yield ']';
  } else if (typeof value === 'object' && value !== null && !('toJSON' in value)) {
    const fields = Object.entries(value).filter(([, field]) => field !== undefined);
    yield '{';
    for (const [index, [name, field]] of fields.entries()) {
      yield `${index > 0 ? ',' : ''}${JSON.stringify(name)}:`;
      yield* piecesOf(field);
    }
    yield '}';
  } else {
    yield JSON.stringify(value ?? null);
  }
}

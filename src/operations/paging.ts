import { ComitiaError } from '../common/errors.js';

export interface PageQuery {
  limit?: number;
  cursor?: string;
}

export function toCursor(position: string): string {
  return Buffer.from(position, 'latin1').toString('base64url');
}

export function fromCursor(cursor: string, shape: RegExp): string {
  const position = Buffer.from(cursor, 'base64url').toString('latin1');
  if (!shape.test(position)) throw new ComitiaError('invalid', 'the cursor is not one that this list gave as `next`');
  return position;
}

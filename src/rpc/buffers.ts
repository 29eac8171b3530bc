/** Requests and responses are JSON in which any value may be a Buffer. JSON cannot hold one, so it is taken out first. */

import type { Path } from '../common/json-parts.js';

type Container = Record<string | number, unknown>;

/**
 * Returns the value with each Buffer replaced. It copies only the objects that lead to a Buffer, and changes none.
 * `path` is valid only during the call of `replace`.
 */
export function replaceBuffers(
  value: unknown,
  replace: (bytes: Buffer, path: Path) => unknown,
  path: Path = [],
): unknown {
  if (Buffer.isBuffer(value)) return replace(value, path);
  let copy: Container | undefined;
  const visit = (key: string | number): void => {
    const child = (value as Container)[key];
    if (typeof child !== 'object' || child === null) return;
    path.push(key);
    const replaced = replaceBuffers(child, replace, path);
    path.pop();
    if (replaced === child) return;
    copy ??= (Array.isArray(value) ? [...value] : { ...(value as Container) }) as Container;
    copy[key] = replaced;
  };
  if (Array.isArray(value)) for (let index = 0; index < value.length; index++) visit(index);
  else if (typeof value === 'object') for (const key in value) visit(key);
  return copy ?? value;
}

/** For a connection that carries only text, as every connection to a process of release 0.1 does. */
export function withBase64(value: unknown): unknown {
  return replaceBuffers(value, (bytes) => bytes.toString('base64'));
}

/** Undoes `withBase64` in place. Text does not show which strings were Buffers, so each such field is named here. */
export function restoreBuffers(method: string, request: unknown): void {
  const bytesOf = (pack: unknown): unknown => (typeof pack === 'string' ? Buffer.from(pack, 'base64') : pack);
  const { inline, write } = (request ?? {}) as { inline?: { packs: unknown[] }; write?: { pack?: unknown } };
  if (method === 'vote' && inline) inline.packs = inline.packs.map(bytesOf);
  if (method === 'submit' && write?.pack) write.pack = bytesOf(write.pack);
}

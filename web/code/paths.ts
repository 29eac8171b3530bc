import type { PathField } from '../../src/api/content.js';
import { escapeBytes } from '../format.js';

/** A path is bytes. This string has one character for each of them, and is empty for the root. */
export type Path = string;

export function pathFromBytes(bytes: Uint8Array): Path {
  return Array.from(bytes, (byte) => String.fromCharCode(byte)).join('');
}

export function pathFromText(text: string): Path {
  return pathFromBytes(new TextEncoder().encode(text));
}

/** Reads the path of an answer, or of the page's location. It throws if the Base64 is malformed. */
export function pathOf({ path = '', pathBase64 }: { path?: string; pathBase64?: string }): Path {
  return pathBase64 === undefined ? pathFromText(path) : atob(pathBase64);
}

/** A path as the API and the page's location take it. */
export function pathField(path: Path): PathField {
  const bytes = new Uint8Array(path.length).map((_, index) => path.charCodeAt(index));
  try {
    return { path: new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes) };
  } catch {
    return { pathBase64: btoa(path) };
  }
}

export function pathToText(path: Path): string {
  return pathField(path).path ?? escapeBytes(path);
}

export function nameOf(path: Path): Path {
  return path.slice(path.lastIndexOf('/') + 1);
}

export function parentOf(path: Path): Path {
  return path.slice(0, Math.max(0, path.lastIndexOf('/')));
}

export function extensionOf(path: Path): string {
  return /\.([^./]+)$/.exec(path)?.[1]?.toLowerCase() ?? '';
}

/** Follows `target` from a folder, or from the root if it starts with a slash. Undefined if it leaves the repository. */
export function resolvePath(folder: Path, target: Path): Path | undefined {
  const segments: string[] = [];
  for (const segment of (target.startsWith('/') ? target : `${folder}/${target}`).split('/')) {
    if (segment !== '..' && segment !== '.' && segment !== '') segments.push(segment);
    else if (segment === '..' && segments.pop() === undefined) return undefined;
  }
  return segments.join('/');
}

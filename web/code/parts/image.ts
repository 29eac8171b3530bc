/**
 * Shows a repository's images from `data:` URLs in `img` elements. There an SVG runs no script and loads nothing, and
 * even in a tab of its own it would not have the dashboard's origin.
 */

import { size } from '../../format.js';
import type { Bytes, RepositoryFile } from '../content.js';
import type { Context } from '../context.js';
import { extensionOf, type Path } from '../paths.js';
import { inWorker } from '../worker/client.js';

export const MAX_IMAGE_BYTES = 10 * 2 ** 20;
const MAX_SVG_BYTES = 2 * 2 ** 20;
/** For all the SVG images of a view together. */
const MAX_SVG_ELEMENTS = 100_000;
const MAX_PIXELS = 100_000_000;
const SVG = 'image/svg+xml';

const TYPES = new Map([
  ['avif', 'image/avif'],
  ['bmp', 'image/bmp'],
  ['gif', 'image/gif'],
  ['ico', 'image/x-icon'],
  ['jpeg', 'image/jpeg'],
  ['jpg', 'image/jpeg'],
  ['png', 'image/png'],
  ['svg', SVG],
  ['webp', 'image/webp'],
]);

const svgElements = new WeakMap<Context, number>();

export function isImage(path: Path): boolean {
  return TYPES.has(extensionOf(path));
}

export function isSvg(path: Path): boolean {
  return extensionOf(path) === 'svg';
}

function dataUrlOf(bytes: Bytes, type: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([bytes], { type }));
  });
}

/** The browser is given the very text that was measured, whatever encoding the file declares. */
async function measuredSvg(context: Context, bytes: Bytes): Promise<Bytes> {
  const text = bytes.length > MAX_SVG_BYTES ? '' : new TextDecoder().decode(bytes).replace(/^<\?xml\s[^>]*>/, '');
  const count = text && (await inWorker('countSvgElements', text, context.signal));
  const total = (svgElements.get(context) ?? 0) + (count || Number.POSITIVE_INFINITY);
  if (total > MAX_SVG_ELEMENTS) throw new Error('this SVG is malformed, or too complex to draw');
  svgElements.set(context, total);
  return new TextEncoder().encode(text);
}

/** Resolves once the image's dimensions are known, which is before its pixels are decoded. */
export function loadImage(url: string): Promise<HTMLImageElement> {
  return new Promise((resolve, reject) => {
    const image = new Image();
    image.onerror = () => reject(new Error('the browser cannot read this image'));
    image.onload = () => {
      const { naturalWidth: width, naturalHeight: height } = image;
      if (width * height <= MAX_PIXELS) resolve(image);
      else reject(new Error(`this image has too many pixels to draw: ${width} × ${height}`));
    };
    image.src = url;
  });
}

/** Throws an error that says why, if the file cannot be shown as an image. */
export async function imageOf(context: Context, { path, bytes }: RepositoryFile): Promise<HTMLImageElement> {
  const type = TYPES.get(extensionOf(path));
  if (!type) throw new Error('this file is not an image');
  if (!bytes) throw new Error(`this image is over the limit of ${size(MAX_IMAGE_BYTES)}`);
  return loadImage(await dataUrlOf(type === SVG ? await measuredSvg(context, bytes) : bytes, type));
}

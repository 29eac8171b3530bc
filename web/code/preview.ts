/** The files that can be shown in two ways: rendered, or as their source. */

import type { Place } from '../place.js';
import { isMarkdown } from './languages.js';
import { isSvg } from './parts/image.js';
import { type Path, pathOf } from './paths.js';

export function hasPreview(path: Path): boolean {
  return isMarkdown(path) || isSvg(path);
}

/** Whether a location asks for the source of a file that has a preview. A link to lines does. */
export function asksForSource({ path, query }: Place): boolean {
  try {
    return path.endsWith('/files') && Boolean(query.source || query.lines) && hasPreview(pathOf(query));
  } catch {
    // The view reports a malformed path.
    return false;
  }
}

/**
 * `*` stops at a slash and `**` crosses it. Every other character stands for itself. It never backtracks, so the time
 * is at most the product of the two lengths.
 */
export function matchesGlob(pattern: string, text: string): boolean {
  // `reached[n]` says whether the pattern so far matches the first n characters of the text.
  const reached = new Uint8Array(text.length + 1).fill(1, 0, 1);
  for (const [token] of pattern.matchAll(/\*+|[^*]/g)) {
    if (token[0] === '*') {
      for (let end = 1; end <= text.length; end++) {
        if (reached[end - 1] && (token.length > 1 || text[end - 1] !== '/')) reached[end] = 1;
      }
    } else {
      for (let end = text.length; end > 0; end--) reached[end] = reached[end - 1] && text[end - 1] === token ? 1 : 0;
      reached[0] = 0;
    }
  }
  return reached[text.length] === 1;
}

/** What every text that the glob matches starts with. */
export function stemOf(glob: string): string {
  return glob.replace(/\*.*/s, '');
}

/** The distinct prefixes under which the globs can match a text that starts with `prefix`. One may lie within another. */
export function rangesOf(globs: string[], prefix: string): string[] {
  const stems = globs.map(stemOf).filter((stem) => stem.startsWith(prefix) || prefix.startsWith(stem));
  return [...new Set(stems.map((stem) => (stem.length > prefix.length ? stem : prefix)))];
}

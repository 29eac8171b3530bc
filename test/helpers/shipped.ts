import { readFileSync } from 'node:fs';

/** A file of deploy/, with each `[pattern, replacement]` applied in turn. A pattern that matches nothing is an error. */
export function shipped(name: string, ...replacements: [string | RegExp, string][]): string {
  let text = readFileSync(new URL(`../../deploy/${name}`, import.meta.url), 'utf8');
  for (const [pattern, replacement] of replacements) {
    if (text.split(pattern).length === 1) throw new Error(`deploy/${name} has no ${pattern}`);
    text = text.replaceAll(pattern, replacement);
  }
  return text;
}

import { hljs } from '../../vendor/highlight.js';
import type { Input, Token } from './jobs.js';

const MAX_TOKENS = 150_000;
const ENTITIES: Record<string, string> = { '&amp;': '&', '&lt;': '<', '&gt;': '>', '&quot;': '"', '&#x27;': "'" };

/** Splits each line into tokens, in the first of the languages that highlight.js knows. */
export function highlight({ lines, languages }: Input<'highlight'>): Token[][] | undefined {
  const language = languages.find((name) => hljs.getLanguage(name));
  if (!language) return undefined;
  const { value } = hljs.highlight(lines.join('\n'), { language, ignoreIllegals: true });
  const result: Token[][] = [[]];
  const open: string[] = [];
  let count = 0;
  // The output has nothing but spans and escaped text.
  for (const [piece, className] of value.matchAll(/<span class="([^"]*)">|<\/span>|\n|[^<\n]+/g)) {
    if (className !== undefined) open.push(className);
    else if (piece === '</span>') open.pop();
    else if (piece === '\n') result.push([]);
    else if (++count > MAX_TOKENS) return undefined;
    else result.at(-1)?.push([piece.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity] ?? entity), open.at(-1) ?? '']);
  }
  return result;
}

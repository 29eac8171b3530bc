/** Turns Markdown into a sanitised tree of bounded size. */

import { withFewMarks } from '../../format.js';
import {
  defaultSchema,
  defaultTreeAdapter,
  fromParse5,
  marked,
  parseFragment,
  sanitize,
} from '../../vendor/markdown.js';
import type { Markup, MarkupElement } from './jobs.js';

const MAX_NODES = 50_000;
const MAX_DEPTH = 60;
const MAX_LABEL_LENGTH = 300;
/** A link's definition is repeated for each use, so the HTML can be far longer than the source. */
const MAX_CHARACTERS = 4 * 2 ** 20;

/**
 * For some text, such as letters that keep changing direction, the time to lay a paragraph out grows with the square of
 * its length. This bounds the sum of those squares.
 */
const MAX_LAYOUT_COST = 25_000 ** 2;
const BLOCK = /^(blockquote|dd|div|dt|h\d|li|p|pre|td|th)$/;

const LENGTH = /^\d{1,4}(px|%)?$/;
const SPAN = /^\d{1,2}$/;

/** The elements that GitHub allows, with fewer attributes. None of these can style or reach beyond its element. */
const SCHEMA: typeof defaultSchema = {
  ...defaultSchema,
  tagNames: [...(defaultSchema.tagNames ?? []).filter((tag) => tag !== 'source'), 'caption', 'figure', 'figcaption'],
  strip: ['script', 'style', 'textarea', 'select', 'title'],
  attributes: {
    a: ['href', 'name'],
    code: [['className', /^language-./]],
    details: ['open'],
    img: ['src', 'alt', ['width', LENGTH], ['height', LENGTH]],
    input: ['checked', ['type', 'checkbox'], ['disabled', true]],
    ol: ['start'],
    td: [
      ['colSpan', SPAN],
      ['rowSpan', SPAN],
    ],
    th: [
      ['colSpan', SPAN],
      ['rowSpan', SPAN],
    ],
    '*': ['id', 'title', ['align', 'left', 'center', 'right'], ['dir', 'ltr', 'rtl', 'auto']],
  },
  // The page never sets an `id` or a `name`, so they need no prefix.
  clobber: [],
  protocols: { href: ['http', 'https', 'mailto'], src: ['http', 'https', 'data'] },
};

type Tree = ReturnType<typeof sanitize>;

/** Throws if the tree is over a bound. */
export function renderMarkdown(text: string): Markup[] {
  const html = marked.parse(withFrontMatterAsCode(text), { async: false, gfm: true });
  let nodes = 0;
  const convert = (node: Tree, depth: number): Markup[] => {
    if (++nodes > MAX_NODES || depth > MAX_DEPTH) throw new RangeError('too large');
    if (node.type === 'text') return [withFewMarks(node.value)];
    const children = 'children' in node ? node.children.flatMap((child) => convert(child, depth + 1)) : [];
    if (node.type !== 'element') return children;
    const attributes: Record<string, string> = {};
    for (const [name, value] of Object.entries(node.properties)) {
      if (value === undefined || value === null || value === false) continue;
      const given =
        value === true ? '' : String(value).slice(0, name === 'alt' || name === 'title' ? MAX_LABEL_LENGTH : undefined);
      if (name === 'className') attributes.language = given.replace('language-', '');
      else attributes[name.toLowerCase()] = given;
    }
    return [{ tag: node.tagName, attributes, children }];
  };
  const markup = convert(sanitize(parseHtml(html), SCHEMA), 0);
  if (layoutCostOf(markup) > MAX_LAYOUT_COST) throw new RangeError('too large');
  return markup;
}

function layoutCostOf(markup: Markup[]): number {
  let [cost, length] = [0, 0];
  const endParagraph = (): void => {
    [cost, length] = [cost + length ** 2, 0];
  };
  const visit = (node: Markup): void => {
    if (typeof node === 'string') length += node.length;
    else if (!isPlainListing(node)) {
      if (BLOCK.test(node.tag)) endParagraph();
      node.children.forEach(visit);
      if (BLOCK.test(node.tag)) endParagraph();
    }
  };
  markup.forEach(visit);
  endParagraph();
  return cost;
}

/** A fenced block of ASCII is cheap at any length. The style sheet keeps it left to right. */
function isPlainListing({ tag, children: [code, ...others] }: MarkupElement): boolean {
  if (tag !== 'pre' || typeof code !== 'object' || others.length > 0 || 'dir' in code.attributes) return false;
  return code.children.every((child) => typeof child === 'string' && !/[^\t\n -~]/.test(child));
}

/** The parser repeats each unclosed element in every later paragraph, so it is stopped before it fills the memory. */
function parseHtml(html: string): Tree {
  let [elements, characters] = [0, html.length];
  const createElement: typeof defaultTreeAdapter.createElement = (tag, namespace, attributes) => {
    for (const { name, value } of attributes) characters += name.length + value.length;
    if (++elements > MAX_NODES || characters > MAX_CHARACTERS) throw new RangeError('too large');
    return defaultTreeAdapter.createElement(tag, namespace, attributes);
  };
  return fromParse5(parseFragment(html, { treeAdapter: { ...defaultTreeAdapter, createElement } }));
}

/** Markdown would take YAML front matter for a rule and a heading. */
function withFrontMatterAsCode(text: string): string {
  return text.replace(/^---\r?\n([\w-]+:.*?\n)---\r?\n/s, '````yaml\n$1````\n');
}

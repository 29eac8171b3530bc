/** Builds a rendered document from the worker's sanitised tree, and points its links into the repository. */

import { type Child, h } from '../../dom.js';
import type { RepositoryFile } from '../content.js';
import type { Context, Target } from '../context.js';
import { type Path, parentOf, pathFromText, resolvePath } from '../paths.js';
import { inWorker } from '../worker/client.js';
import type { Markup, MarkupElement } from '../worker/jobs.js';
import { highlight, lineText, splitLines } from './lines.js';
import { DocumentImages } from './markdown-images.js';

const MAX_CHARACTERS = 512 * 1024;
/** Code blocks are highlighted until they have had this many lines in all. */
const MAX_HIGHLIGHTED_LINES = 5000;
/** Further links into the repository are shown as text. */
const MAX_LINKS = 5000;
const ABSOLUTE = /^([a-z][a-z\d+.-]*:|\/\/)/i;

/** Undefined if the text is too long or too complex. */
export async function renderMarkdown(
  context: Context,
  file: RepositoryFile,
  text: string,
): Promise<Element | undefined> {
  const tree = text.length > MAX_CHARACTERS ? undefined : await inWorker('markdown', text, context.signal);
  if (!tree) return undefined;
  const builder = new Builder(context, file);
  return h(
    'article.markdown',
    {},
    tree.map((node) => builder.build(node)),
  );
}

function textOf(node: Markup): string {
  return typeof node === 'string' ? node : node.children.map(textOf).join('');
}

function percentDecoded(text: string): Path {
  return pathFromText(text).replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
}

/** A fragment names lines, as in `L3-L5`, or else a heading. */
function targetOf(fragment: string): Target {
  const [, first, last] = /^L(\d+)(?:-L?(\d+))?$/.exec(fragment) ?? [];
  if (first) return { lines: last ? `${first}-${last}` : first };
  return { anchor: new URLSearchParams(`a=${fragment.replaceAll('+', '%2B').replaceAll('&', '%26')}`).get('a') ?? '' };
}

class Builder {
  readonly #images: DocumentImages;
  /** How often each heading's anchor has been used. */
  readonly #slugs = new Map<string, number>();
  #codeLines = 0;
  #links = 0;

  constructor(
    readonly context: Context,
    readonly file: RepositoryFile,
  ) {
    this.#images = new DocumentImages(context, file.commit);
  }

  build(node: Markup, isInLink = false): Child {
    if (typeof node === 'string') return node;
    const { tag } = node;
    // An `id` or a `name` could shadow one of the page's own, so anchors are kept in an attribute of their own.
    const { id, name, href, src = '', language, ...rest } = node.attributes;
    const attributes = { ...rest, 'data-anchor': id ?? name };
    if (tag === 'img') return this.#image(src, rest, isInLink);
    const block = tag === 'pre' && this.#codeBlock(node);
    if (block) return block;
    const children = node.children.map((child) => this.build(child, isInLink || tag === 'a'));
    if (tag === 'a') return h(tag, { ...attributes, ...this.#linkTo(href) }, children);
    if (tag === 'table') return h('div.scrolls', {}, h(tag, attributes, children));
    return h(tag, attributes, children, /^h[1-6]$/.test(tag) && this.#anchor(textOf(node)));
  }

  #ownPath(): Path | undefined {
    return ++this.#links > MAX_LINKS ? undefined : this.context.path;
  }

  #pathAt(url: string): Path | undefined {
    if (url === '' || ABSOLUTE.test(url) || ++this.#links > MAX_LINKS) return undefined;
    return resolvePath(parentOf(this.file.path), percentDecoded(url.replace(/[?#].*/s, '')));
  }

  #linkTo(url: string | undefined): Record<string, string> {
    if (!url) return {};
    if (ABSOLUTE.test(url)) return { href: url, rel: 'noreferrer nofollow', target: '_blank' };
    const path = /^[?#]/.test(url) ? this.#ownPath() : this.#pathAt(url);
    const [, fragment = ''] = /#(.*)/s.exec(url) ?? [];
    return path === undefined ? {} : { href: this.context.href('files', { path, ...targetOf(fragment) }) };
  }

  /** An image on another host becomes a link to it. */
  #image(src: string, attributes: Record<string, string>, isInLink: boolean): Element {
    const image = this.#images.show(src, this.#pathAt(src), attributes);
    return /^https?:/i.test(src) && !isInLink ? h('a', this.#linkTo(src), image) : image;
  }

  /** Names a heading as GitHub does, since that is what documents link to. */
  #anchor(title: string): Element {
    const slug = title
      .trim()
      .toLowerCase()
      .replace(/[^\p{L}\p{M}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-');
    const uses = this.#slugs.get(slug) ?? 0;
    this.#slugs.set(slug, uses + 1);
    const anchor = uses === 0 ? slug : `${slug}-${uses}`;
    const path = this.#ownPath();
    const href = path !== undefined && this.context.href('files', { path, anchor });
    return h('a.anchor', { href, 'data-anchor': anchor, 'aria-label': 'Link to this heading' });
  }

  #codeBlock({ children: [code] }: MarkupElement): Element | undefined {
    if (typeof code !== 'object' || !code.attributes.language) return undefined;
    const lines = splitLines(textOf(code));
    this.#codeLines += lines.length;
    if (this.#codeLines > MAX_HIGHLIGHTED_LINES) return undefined;
    const texts = lines.map(lineText);
    highlight(this.context, texts, code.attributes.language.split(',', 1));
    return h('pre', {}, texts);
  }
}

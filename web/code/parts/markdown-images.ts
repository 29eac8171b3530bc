/** The images of one rendered document. They come from its repository and commit, and never from another host. */

import { h } from '../../dom.js';
import { readFile } from '../content.js';
import type { Context } from '../context.js';
import type { Path } from '../paths.js';
import { imageOf, isImage, loadImage, MAX_IMAGE_BYTES } from './image.js';

const MAX_IMAGES = 200;
const MAX_TOTAL_BYTES = 40 * 2 ** 20;
const MAX_TOTAL_PIXELS = 200_000_000;
const AT_ONCE = 3;
const INLINE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export class DocumentImages {
  readonly #lanes = Array.from({ length: AT_ONCE }, () => Promise.resolve());
  #count = 0;
  #bytes = 0;
  #pixels = 0;

  constructor(
    readonly context: Context,
    readonly commit: string,
  ) {}

  /** Returns the image's description, which the image replaces once it has loaded. */
  show(src: string, path: Path | undefined, attributes: Record<string, string>): Element {
    const standIn = h('span.absent', {}, attributes.alt || 'image');
    const place = async (): Promise<void> => {
      const image = await this.#load(src, path);
      this.#pixels += image.naturalWidth * image.naturalHeight;
      for (const [name, value] of Object.entries(attributes)) image.setAttribute(name, value);
      standIn.replaceWith(image);
    };
    const explain = ({ message }: Error): void => standIn.setAttribute('title', `Not shown: ${message}`);
    const lane = this.#count % AT_ONCE;
    if (path === undefined && !INLINE.test(src)) explain(new Error('it is not in this repository'));
    else if (++this.#count > MAX_IMAGES) explain(new Error('the document has too many images'));
    else this.#lanes[lane] = Promise.resolve(this.#lanes[lane]).then(place).catch(explain);
    return standIn;
  }

  async #load(src: string, path: Path | undefined): Promise<HTMLImageElement> {
    if (this.#bytes > MAX_TOTAL_BYTES || this.#pixels > MAX_TOTAL_PIXELS)
      throw new Error("the document's images are too large");
    if (path === undefined) return loadImage(src);
    if (!isImage(path)) throw new Error('this file is not an image');
    const file = await readFile(this.context, { commit: this.commit, path }, MAX_IMAGE_BYTES);
    this.#bytes += file.bytes?.length ?? 0;
    return imageOf(this.context, file);
  }
}

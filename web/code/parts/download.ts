import { type Child, fill, h } from '../../dom.js';
import type { RepositoryFile } from '../content.js';
import type { Context } from '../context.js';
import { nameOf, pathToText } from '../paths.js';

/** A link cannot carry the token, so the browser must hold the whole file before it can save it. */
export const MAX_DOWNLOAD_BYTES = 512 * 2 ** 20;
/** How long the browser is given to start saving. */
const KEPT_MS = 60_000;

async function save(context: Context, file: RepositoryFile): Promise<void> {
  const content = file.bytes ?? (await (await context.open(file)).blob());
  // With this type, the browser never shows the file as a page.
  const url = URL.createObjectURL(new Blob([content], { type: 'application/octet-stream' }));
  (h('a', { href: url, download: pathToText(nameOf(file.path)) }) as HTMLAnchorElement).click();
  setTimeout(() => URL.revokeObjectURL(url), KEPT_MS);
}

export function downloadButton(context: Context, file: RepositoryFile): Child {
  if (file.size > MAX_DOWNLOAD_BYTES) return undefined;
  const button = h('button', { type: 'button', 'aria-live': 'polite' }, 'Download') as HTMLButtonElement;
  button.addEventListener('click', async () => {
    button.disabled = true;
    fill(button, 'Downloading…');
    const failure = await save(context, file).catch((error: Error) => error);
    fill(button, failure ? 'Failed. Try again' : 'Download');
    Object.assign(button, { disabled: false, title: failure?.message ?? '' });
  });
  return button;
}

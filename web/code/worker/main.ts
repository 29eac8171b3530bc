/** The worker. It parses repositories' content, so that the page can end it if some input makes a parser slow. */

import type { Jobs, Reply, Request } from './jobs.js';

const LOADERS: { [Name in keyof Jobs]: () => Promise<Jobs[Name]> } = {
  highlight: async () => (await import('./highlight.js')).highlight,
  markdown: async () => (await import('./markdown.js')).renderMarkdown,
  countSvgElements: async () => (await import('./svg.js')).countSvgElements,
};

const reply = (message: Reply): void => postMessage(message);

addEventListener('message', async ({ data: { name, input } }: MessageEvent<Request>) => {
  try {
    const job = await LOADERS[name]();
    reply('started');
    reply({ output: job(input as never) });
  } catch {
    // Deep nesting overflows a parser's stack. The page then shows the content in a plainer way.
    reply({ output: undefined });
  }
});

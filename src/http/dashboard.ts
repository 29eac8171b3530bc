import { readdir, readFile } from 'node:fs/promises';
import { extname } from 'node:path';
import type { FastifyInstance } from 'fastify';

const FOLDER = new URL('../web/', import.meta.url);

const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
  '.txt': 'text/plain; charset=utf-8',
};

/**
 * The Content Security Policy allows only the dashboard's own files, and no way to turn a string into markup or code.
 * A repository's images are shown from `data:` URLs. The one Trusted Types policy gives only the URL of the worker.
 */
const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'worker', 'connect'].map((kind) => `${kind}-src 'self'`),
  "img-src 'self' data:",
  ...['base-uri', 'form-action', 'frame-ancestors'].map((directive) => `${directive} 'none'`),
  'trusted-types comitia-worker',
  "require-trusted-types-for 'script'",
].join('; ');

/**
 * Serves the dashboard's page at `/` and its files under `/-/`, where no repository's name can begin. The files hold no
 * data, so they need no token.
 */
export async function dashboardRoutes(app: FastifyInstance): Promise<void> {
  for (const file of await readdir(FOLDER, { recursive: true })) {
    const type = TYPES[extname(file)];
    if (!type) continue;
    const content = await readFile(new URL(file, FOLDER));
    app.get(file === 'index.html' ? '/' : `/-/${file}`, { config: { name: 'dashboard', open: true } }, (_, reply) =>
      reply.type(type).headers({ 'content-security-policy': POLICY, 'referrer-policy': 'no-referrer' }).send(content),
    );
  }
}

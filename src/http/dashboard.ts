import { readdir, readFile } from 'node:fs/promises';
import { extname } from 'node:path';
import type { FastifyInstance } from 'fastify';

const FOLDER = new URL('../web/', import.meta.url);

const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.svg': 'image/svg+xml',
};

/** Only its own files, and no way to turn a string into markup or code. */
const POLICY = [
  "default-src 'none'",
  ...['script', 'style', 'img', 'connect'].map((kind) => `${kind}-src 'self'`),
  ...['base-uri', 'form-action', 'frame-ancestors', 'trusted-types'].map((directive) => `${directive} 'none'`),
  "require-trusted-types-for 'script'",
].join('; ');

/** The page is at `/`, and its files are under `/-/`, where no repository's name can begin. They hold no data. */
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

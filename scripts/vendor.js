/**
 * Replaces each module in dist/web/vendor/ with a bundle of the libraries that it imports, and writes their licences
 * beside the bundles. The dashboard's own modules are served as the compiler wrote them.
 */

import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { rolldown } from 'rolldown';

const NOTICES = 'licences.txt';

export async function bundleVendor(folder) {
  const packages = new Set();
  for (const name of readdirSync(folder)) {
    const input = join(folder, name);
    // The "browser" builds of some of these libraries need a document, and a worker has none.
    const resolve = { conditionNames: ['worker', 'import', 'default'], mainFields: ['module', 'main'] };
    const build = await rolldown({ input, platform: 'neutral', resolve });
    const [chunk] = (await build.generate({ minify: true, codeSplitting: false })).output;
    await build.close();
    writeFileSync(input, `/*! The licences of the libraries in this file are in ${NOTICES}. */\n${chunk.code}`);
    for (const id of chunk.moduleIds) {
      const [root] = /^.*[\\/]node_modules[\\/](@[^\\/]+[\\/])?[^\\/]+/.exec(id) ?? [];
      if (root && !id.startsWith('\0')) packages.add(root);
    }
  }
  writeFileSync(
    join(folder, NOTICES),
    [...packages]
      .sort()
      .map(noticeOf)
      .join(`\n${'-'.repeat(80)}\n\n`),
  );
}

function noticeOf(root) {
  const { name, version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const file = readdirSync(root).find((each) => /^licen[cs]e/i.test(each));
  if (!file) throw new Error(`${name} has no licence file`);
  return `${name} ${version}\n\n${readFileSync(join(root, file), 'utf8').trim()}\n`;
}

/**
 * Part of `npm run lint`. It checks every import in the source against the table of layers in docs/architecture.md.
 * Biome checks that there are no import cycles. The argument is the project's root, by default the current folder.
 */

import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const PAGE = 'docs/architecture.md';
/** Only the first list may import the second. Every other part declares an interface of what it uses. */
const RESTRICTED = [
  [['src/cli/', 'src/coordinator/start.ts', 'src/coordinator/rebuild.ts'], ['src/coordinator/coordinator.ts']],
  [['src/cli/'], ['src/node/start.ts', 'src/coordinator/rebuild.ts']],
  [['src/cli/', 'src/coordinator/rebuild.ts'], ['src/coordinator/start.ts']],
  [['src/cli/', 'src/node/'], ['src/node/']],
  [['src/coordinator/'], ['router', 'writer', 'writers'].map((name) => `src/coordinator/write/${name}.ts`)],
];

process.chdir(process.argv[2] ?? '.');

/** The number of each folder's layer. */
const layers = new Map();
const [, section = ''] = readFileSync(PAGE, 'utf8').split('\n## The source tree\n');
for (const [, layer, folder] of section.matchAll(/^\| +(\d+) +\| `([\w/]+)` /gm)) layers.set(folder, Number(layer));

const folderOf = (file) => /^(web|src\/[^/]+)/.exec(file)?.[1];
const isAmong = (file, prefixes) => prefixes.some((prefix) => file.startsWith(prefix));

function objectionTo(file, target) {
  const [from, to] = [folderOf(file), folderOf(target)];
  if (from !== to && !(layers.get(to) < layers.get(from))) return `${to} is not in a lower layer than ${from}`;
  const [allowed] =
    RESTRICTED.find(([importers, targets]) => isAmong(target, targets) && !isAmong(file, importers)) ?? [];
  return allowed && `only ${allowed.join(', ')} may import it`;
}

function problemsOf(file) {
  if (!layers.has(folderOf(file))) return [`${file}: the table of layers does not have ${folderOf(file)}`];
  const imports = readFileSync(file, 'utf8').matchAll(/\b(?:from |import |import\()'(\.[^']+)\.js'/g);
  return [...imports].flatMap(([, path]) => {
    const target = join(dirname(file), `${path}.ts`);
    const objection = objectionTo(file, target);
    return objection ? `${file} imports ${target}, but ${objection}` : [];
  });
}

const problems = ['src', 'web']
  .flatMap((root) => readdirSync(root, { recursive: true }).map((file) => join(root, file)))
  .filter((file) => file.endsWith('.ts'))
  .flatMap(problemsOf);
if (problems.length > 0) {
  console.error(`${problems.join('\n')}\nSee "The source tree" in ${PAGE}.`);
  process.exitCode = 1;
}

import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';

const inProject = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** A project with the real rules and only these source files. */
function projectOf(files) {
  const root = mkdtempSync(join(tmpdir(), 'comitia-layers-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const path of ['docs/architecture.md', 'biome.json', '.gitignore']) cpSync(inProject(path), join(root, path));
  for (const [path, text] of Object.entries({ 'web/main.ts': '', ...files })) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  return root;
}

const checkLayers = (files) =>
  spawnSync(process.execPath, [inProject('lint/layers.js'), projectOf(files)], { encoding: 'utf8' });

test('an import from a lower layer, or from the same folder, passes', () => {
  const text = "import { a } from '../../git/run.js';\nimport { b } from '../read/reads.js';\n";
  expect(checkLayers({ 'src/node/repair/a.ts': text })).toMatchObject({ status: 0, stderr: '' });
});

test.each([
  ['src/git/a.ts', "import { a } from '../store/store.js';", 'src/store is not in a lower layer than src/git'],
  ['src/git/a.ts', "export type { A } from '../rpc/wire.js';", 'src/rpc is not in a lower layer'],
  ['src/node/a.ts', "await import('../store/open.js');", 'src/store is not in a lower layer'],
  ['src/http/a.ts', "import '../ssh/server.js';", 'src/ssh is not in a lower layer'],
  ['src/coordinator/a.ts', "import { a } from '../node/storage/layout.js';", 'only src/cli/, src/node/ may'],
  ['src/coordinator/write/a.ts', "import type { Coordinator } from '../coordinator.js';", 'only src/cli/'],
  ['src/operations/a.ts', "import { a } from '../coordinator/write/router.js';", 'only src/coordinator/ may'],
  ['src/unlisted/a.ts', '', 'the table of layers does not have src/unlisted'],
])('%s is refused with: %s', (file, text, why) => {
  expect(checkLayers({ [file]: text })).toMatchObject({ status: 1, stderr: expect.stringContaining(why) });
});

test('a cycle is refused, even if only types are imported', () => {
  const cwd = projectOf({
    'src/git/a.ts': "import type { B } from './b.js';\nexport type A = B[];\n",
    'src/git/b.ts': "import type { A } from './a.js';\nexport type B = { a: A };\n",
  });
  const { status, stderr } = spawnSync(inProject('node_modules/.bin/biome'), ['lint', 'src'], {
    cwd,
    encoding: 'utf8',
  });
  expect([status, stderr]).toEqual([1, expect.stringContaining('noImportCycles')]);
});

import { Random } from '../chaos/random.js';
import { ROOT } from '../helpers/cache.js';
import { Repo } from '../helpers/git.js';
import { testUnless } from '../helpers/programs.js';
import { whyMissing } from '../upgrade/releases.js';

const OWN_HISTORY = 'fae738338fb5e9c5dccd2b863118d75ad941b9e4';

/** For a test of `ownHistory`. */
export const testOwnHistory = testUnless(whyMissing(OWN_HISTORY));

/** A clone whose `main` is a fixed commit of this project. */
export async function ownHistory(dir) {
  const local = await Repo.init(dir);
  await local.git('fetch', '-q', ROOT, OWN_HISTORY);
  await local.git('reset', '-q', '--hard', OWN_HISTORY);
  return local;
}

const PATHS = ['a', 'b', 'c', 'd/a', 'd/b', 'd/e/a', 'ü "x"'];

/**
 * A clone with the branches `ours-N` and `theirs-N` for each N below `pairs`. Each pair leaves a common base, and makes
 * a few commits that edit, move and delete the same few files, and that turn them into links, folders and binary files.
 */
export async function generatedHistory(dir, pairs, ...initOptions) {
  let script = '';
  let time = 1_700_000_000;
  const data = (text) => `data ${Buffer.byteLength(text)}\n${text}\n`;
  const commit = (branch, from, files) => {
    const people = `author A ${branch} <a@example.com> ${++time} +0130\ncommitter C <c@example.com> ${time} +0000`;
    script += `commit refs/heads/${branch}\n${people}\n${data(`change ${time}\n`)}${from ? `from refs/heads/${from}\n` : ''}deleteall\n`;
    for (const [path, { mode, lines }] of files) script += `M ${mode} inline ${path}\n${data(`${lines.join('\n')}\n`)}`;
  };
  const fresh = (name) => ({
    mode: '100644',
    lines: Array.from({ length: 8 }, (_, n) => `${name} line ${n} of ${name}`),
  });
  const base = new Map(PATHS.map((path) => [path, fresh(path)]));
  commit('main', undefined, base);
  for (let pair = 0; pair < pairs; pair++) {
    const random = new Random(pair);
    for (const side of ['ours', 'theirs']) {
      const files = new Map(base);
      for (let step = 0; step < 3; step++) {
        change(random, files, fresh, `${side} ${step}`);
        // By chance alone, two sides hardly ever edit the same line of text.
        const file = pair % 5 === 1 && step === 2 && files.get('c');
        if (file) files.set('c', { ...file, lines: file.lines.with(0, `${side} first`) });
        commit(`${side}-${pair}`, step === 0 && 'main', files);
      }
    }
  }
  const local = await Repo.init(dir, ...initOptions);
  await local.git('fast-import', '--quiet', { input: Buffer.from(script) });
  await local.git('reset', '-q', '--hard');
  return local;
}

function change(random, files, fresh, text) {
  // Half of the changes go to one file, so that the sides often meet.
  const path = random.pick([[...files.keys()].sort()[0], random.pick([...files.keys()])]);
  const file = files.get(path);
  const put = (to, what) => {
    for (const other of files.keys()) if (other.startsWith(`${to}/`) || to.startsWith(`${other}/`)) files.delete(other);
    files.set(to, what);
  };
  const edit = (line) =>
    put(path, { ...file, lines: file.lines.with(Math.floor(random.between(0, file.lines.length)), line) });
  const move = (from, to) => {
    const moved = files.get(from);
    files.delete(from);
    put(to, moved);
  };
  random.pick([
    () => edit(text),
    () => edit(text),
    () => edit(text),
    () => edit('the same on both sides'),
    // Git cannot check out a link whose target has a NUL.
    () => edit(file.mode === '120000' ? text : `\0${text}`),
    () => files.delete(path),
    () => move(path, random.pick(['new', 'other', 'd/new'])),
    () => put(random.pick(['new', 'd/new', `${path}/inner`]), fresh(text)),
    () => put(path, { mode: '120000', lines: [text] }),
    () => put(path, { ...file, mode: '100755' }),
    () => {
      for (const each of [...files.keys()]) if (each.startsWith('d/')) move(each, each.replace('d/', 'moved/'));
    },
  ])();
}

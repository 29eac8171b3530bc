import { pathError, pathField } from '../../git/path.js';
import { streamGit } from '../../git/run.js';
import type { BytesHeader, BytesQuery } from '../../rpc/content.js';
import type { Scratch } from '../storage/scratch.js';
import { compare } from './diff.js';
import { limitedTo } from './pathspec.js';
import { disarmAttributes } from './remote-archive.js';
import { requireFile, type View } from './view.js';

type Send = (output: BytesHeader | Buffer) => Promise<void>;

export async function sendBytes(view: View, scratch: Scratch, query: BytesQuery, send: Send): Promise<void> {
  if (query.kind === 'patch') {
    const { to, output } = await compare(view, query, ['--binary']);
    return relay({ commit: to }, output, send);
  }
  const { path } = query;
  const commit = await view.resolve(query.rev);
  const { mode, oid } = await view.entry(commit, path);
  if (query.kind === 'raw') {
    requireFile(path, mode);
    const { size, body } = await view.open(oid);
    return relay({ commit, file: { oid, mode, size } }, body, send);
  }
  if (pathField(path).path === undefined) throw pathError('invalid', path, 'is not UTF-8: ask for its folder');
  await scratch.withRepository({ objectFormat: view.format, borrows: [view.replica.path] }, async (gitDir) => {
    await disarmAttributes(gitDir);
    const args = ['archive', `--format=${query.format}`, commit, ...limitedTo(path).args];
    const command = { args, gitDir, config: ['tar.umask=022'], env: { GIT_LITERAL_PATHSPECS: '1', TZ: 'UTC' } };
    await relay({ commit }, streamGit({ ...command, signal: view.signal }), send);
  });
}

/** Holds the header back until the first bytes arrive, so that another replica can be tried if Git fails at once. */
async function relay(header: BytesHeader, body: AsyncIterable<Buffer>, send: Send): Promise<void> {
  let begun = false;
  for await (const chunk of body) {
    if (!begun) await send(header);
    begun = true;
    await send(chunk);
  }
  if (!begun) await send(header);
}

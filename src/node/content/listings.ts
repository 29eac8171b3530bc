import type { CommitView, Comparison, TreeEntry } from '../../api/content.js';
import { reading } from '../../common/byte-reader.js';
import { kindOf } from '../../git/object-formats.js';
import { pathError, pathField } from '../../git/path.js';
import { runGit, streamGit } from '../../git/run.js';
import type { ContentCalls } from '../../rpc/content.js';
import { PageRoom } from './page-room.js';
import { limitedTo } from './pathspec.js';
import { parseTreeRow } from './tree-rows.js';
import type { View } from './view.js';

export async function listTree(view: View, { rev, path, recursive, skip, limit }: ContentCalls['tree']['request']) {
  const commit = await view.resolve(rev);
  const folder = await view.entry(commit, path);
  if (kindOf(folder.mode) !== 'folder') throw pathError('invalid', path, `is a ${kindOf(folder.mode)}, not a folder`);
  const args = ['ls-tree', '-z', '--long', ...(recursive ? ['-r', '-t'] : []), folder.oid];
  return reading(streamGit(view.git(args)), async (reader) => {
    const entries: TreeEntry[] = [];
    const room = new PageRoom();
    for (let index = 0; ; index++) {
      if (view.slices.due) await view.slices.pause();
      const row = await reader.until('\0');
      if (row === '' || entries.length === limit || room.isFull) return { commit, entries, more: row !== '' };
      if (index < skip) continue;
      const { path: entryPath, mode, oid, size } = parseTreeRow(row, path);
      entries.push(room.take({ ...pathField(entryPath), type: kindOf(mode), mode, oid, size }));
    }
  });
}

export async function listHistory(view: View, request: ContentCalls['history']['request']) {
  const { rev, path, skip, limit } = request;
  const [commit, from] = await Promise.all([view.resolve(rev), request.from && view.resolveFrom(request.from)]);
  const only = limitedTo(path);
  const args = ['rev-list', `--skip=${skip}`, `--max-count=${limit + 1}`, commit, ...(from ? [`^${from}`] : [])];
  const oids = await runGit(view.git([...args, ...only.args]), only.input);
  const commits = await readCommits(view, oids.slice(0, limit));
  return { commit, from, commits, more: oids.length > commits.length };
}

export async function compareCommits(view: View, request: ContentCalls['compare']['request']): Promise<Comparison> {
  const [to, from] = await Promise.all([view.resolve(request.rev), view.resolveFrom(request.from ?? 'HEAD')]);
  const revList = (...args: string[]): Promise<string[]> => runGit(view.git(['rev-list', ...args]));
  const newest = async (tip: string, other: string): Promise<CommitView[]> =>
    readCommits(view, await revList(`--max-count=${request.limit}`, tip, `^${other}`));
  const [counts = ''] = await revList('--left-right', '--count', `${from}...${to}`);
  const [behind = 0, ahead = 0] = counts.split('\t').map(Number);
  return {
    commit: to,
    from,
    to,
    mergeBase: (await view.mergeBases(from, to))[0] ?? null,
    ahead,
    behind,
    commitsAhead: ahead > 0 ? await newest(to, from) : [],
    commitsBehind: behind > 0 ? await newest(from, to) : [],
  };
}

/** Reads as many of the commits as fit on a page. */
async function readCommits(view: View, oids: string[]): Promise<CommitView[]> {
  const commits: CommitView[] = [];
  const room = new PageRoom();
  for (const oid of oids) {
    commits.push(room.take(await view.commit(oid)));
    if (room.isFull) break;
  }
  return commits;
}

import { randomBytes, randomInt } from 'node:crypto';
import { Repo } from '../.build/helpers/git.js';
import { SCRATCH } from './servers.js';

const FOLDERS = 50;
const FILES = 40;
const LINES = 32;

/** A bare repository of at least `objects` objects: 2,000 files of 2 KB, and commits that edit a line in two of them. */
export async function makeHistory(objects) {
  const line = () => randomBytes(32).toString('hex').slice(1);
  const files = Array.from({ length: FOLDERS * FILES }, () => Array.from({ length: LINES }, line));
  const write = (index) => {
    const text = `${files[index].join('\n')}\n`;
    return `M 100644 inline folder-${index % FOLDERS}/file-${index}\ndata ${text.length}\n${text}`;
  };
  const edit = (index) => {
    files[index][randomInt(LINES)] = line();
    return write(index);
  };
  const commit = (time, changes) =>
    `commit refs/heads/main\ncommitter Bench <bench@example.com> ${1_700_000_000 + time} +0000\ndata 7\nChange\n${changes.join('')}\n`;
  const stream = [commit(0, [...files.keys()].map(write))];
  // A commit adds itself, three trees and two blobs.
  for (let count = files.length; count < objects; count += 6) {
    const first = randomInt(files.length - 1);
    stream.push(commit(count, [edit(first), edit(first + 1)]));
  }
  const repo = await Repo.init(SCRATCH, '--bare');
  await repo.git('fast-import', '--quiet', { input: stream.join('') });
  await repo.git('repack', '-adfq');
  return repo;
}

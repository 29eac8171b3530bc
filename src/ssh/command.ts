import { ComitiaError } from '../common/errors.js';
import type { Service } from '../git/advertisement.js';

export interface SshCommand {
  service: Service | 'git-upload-archive';
  /** A name or `id:ID`, which has not been validated yet. */
  repo: string;
}

/** No repository name has a character that Git would escape, so the path is one word, bare or in one pair of quotes. */
const COMMAND = /^git[- ](upload-pack|receive-pack|upload-archive) +(?:'([^']*)'|"([^"]*)"|([^\s'"]+)) *$/;

/** Parses the command of an SSH session. The text is only matched against a pattern, and never reaches a shell. */
export function parseCommand(text: string): SshCommand {
  const [, program, single, double, bare] = COMMAND.exec(text) ?? [];
  if (!program) {
    const why = text.startsWith('git-lfs-')
      ? 'Git LFS is not served'
      : "the only commands here are git-upload-pack, git-receive-pack and git-upload-archive, each with 'NAME'";
    throw new ComitiaError('invalid', why);
  }
  return { service: `git-${program}` as SshCommand['service'], repo: repoAt(single ?? double ?? bare ?? '') };
}

/** Turns a path into a repository's name. Absolute, relative and `~/` paths all name the same repository. */
function repoAt(path: string): string {
  const segments = path.split('/').filter((segment) => segment !== '' && segment !== '.');
  if (segments[0] === '~') segments.shift();
  if (segments.at(-1) === '.git') segments.pop();
  return segments.join('/');
}

import { pathError, pathField } from '../../git/path.js';

/**
 * Returns the final arguments, and the input, that limit a Git command to a path. Arguments can only be UTF-8, so any
 * other path is passed on standard input.
 */
export function limitedTo(path: string): { args: string[]; input: string } {
  const text = pathField(path).path;
  if (text !== undefined) return { args: text === '' ? ['--'] : ['--', text], input: '' };
  if (/\n|\r$/.test(path)) throw pathError('invalid', path, 'is not UTF-8 and holds a line break: ask for its folder');
  return { args: ['--stdin'], input: `--\n${path}\n` };
}

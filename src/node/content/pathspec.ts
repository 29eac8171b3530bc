import { pathError, pathField } from '../../git/path.js';

/** The last arguments of a Git command that is limited to a path, and its input. Arguments can only be UTF-8. */
export function limitedTo(path: string): { args: string[]; input: string } {
  const text = pathField(path).path;
  if (text !== undefined) return { args: text === '' ? ['--'] : ['--', text], input: '' };
  if (/\n|\r$/.test(path)) throw pathError('invalid', path, 'is not UTF-8 and holds a line break: ask for its folder');
  return { args: ['--stdin'], input: `--\n${path}\n` };
}

/** The request of `git archive --remote`: the client's command line, as packets. */

import { ComitiaError } from '../common/errors.js';
import { FLUSH, malformed, type PacketReader, packet, toBytes } from './pkt-line.js';

/** `git upload-archive` accepts no more arguments than this. */
const MAX_ARGUMENTS = 64;

/** Git's other options read or write files on the server, or start programs. */
const FLAG = /^(-\d|-l|--list|-v|--verbose)$/;
const WITH_VALUE = /^--(format|prefix|mtime)(=|$)/;

/** The arguments are bytes, held as latin1 strings. */
export async function readArchiveArguments(reader: PacketReader): Promise<string[]> {
  const args: string[] = [];
  for (;;) {
    const next = await reader.next();
    if (next.kind === 'flush') return args;
    if (next.kind !== 'line' || !next.line.startsWith('argument ')) throw malformed('an argument or a flush must come');
    if (args.push(next.line.slice('argument '.length)) > MAX_ARGUMENTS)
      throw new ComitiaError('too_large', `git archive takes at most ${MAX_ARGUMENTS} arguments`);
  }
}

/** Builds the input of `git upload-archive`. Only options that are known to be harmless are placed before `--`. */
export function archiveRequest(args: string[]): Buffer {
  const rest = [...args];
  const options: string[] = [];
  const operands: string[] = [];
  for (let arg = rest.shift(); arg !== undefined && arg !== '--'; arg = rest.shift()) {
    if (!arg.startsWith('-')) operands.push(arg);
    else if (FLAG.test(arg)) options.push(arg);
    else if (WITH_VALUE.test(arg)) options.push(arg.includes('=') ? arg : `${arg}=${rest.shift() ?? ''}`);
    else throw unknownOption(arg);
  }
  const lines = [...options, '--', ...operands, ...rest].map((arg) => packet(`argument ${arg}\n`));
  return toBytes(lines.join('') + FLUSH);
}

function unknownOption(arg: string): ComitiaError {
  const name = JSON.stringify(arg.replace(/=.*/s, '').slice(0, 100));
  const served = '--format, --prefix, --mtime, --list, --verbose and -0 to -9';
  return new ComitiaError('invalid', `the option ${name} is not served: git archive takes ${served} here`);
}

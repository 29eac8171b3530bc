/** Which stock Git commands may run as transactions. No command or option that starts a program or names a file may. */

import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { Slices } from '../common/slices.js';
import { tooManyRefs } from './receive-pack.js';
import { BRANCH_PREFIX, refFromText, refNameError } from './ref-name.js';

interface Parsed {
  /** The options as they were spelled, without their values. */
  options: Set<string>;
  operands: string[];
  stdin: string;
}

interface Rule {
  /** An option that ends in `=` takes a value. */
  options: string;
  /** Returns what is wrong, if anything is. */
  check?(parsed: Parsed, limits: Limits): string | undefined | Promise<string | undefined>;
}

const LISTING =
  '-l --list -i --ignore-case --contains= --no-contains= --merged= --no-merged= --points-at= --sort= --format=';
const NOTES_ACTIONS = ['list', 'show', 'add', 'append', 'copy', 'remove', 'get-ref'];
const STDIN_UPDATES = ['update', 'create', 'delete', 'verify'];
const STDIN_CONTROLS = ['start', 'prepare', 'commit', 'abort', 'option no-deref'];
export const MAX_ARGUMENT_BYTES = 120_000;

export function argumentsTooLong(): ComitiaError {
  const message = `the arguments are over the limit of ${MAX_ARGUMENT_BYTES} bytes: use update-ref --stdin`;
  return new ComitiaError('too_large', message);
}

const hasAny = ({ options }: Parsed, ...names: string[]): boolean => names.some((name) => options.has(name));

const RULES = new Map<string, Rule>([
  [
    'branch',
    {
      options: `-d --delete -D -m --move -M -c --copy -C -f --force -q --quiet -v --verbose -a --all -r --remotes --no-track --show-current ${LISTING}`,
    },
  ],
  [
    'tag',
    {
      options: `-a --annotate -m= --message= -d --delete -f --force -n --no-sign --cleanup= ${LISTING}`,
      check: (parsed) =>
        hasAny(parsed, '-a', '--annotate') && !hasAny(parsed, '-m', '--message')
          ? 'without -m it would start an editor'
          : undefined,
    },
  ],
  ['update-ref', { options: '-d -m= --no-deref --stdin', check: checkUpdateRef }],
  [
    'symbolic-ref',
    {
      options: '-q --quiet --short -m=',
      check: ({ operands: [name, target = BRANCH_PREFIX] }) =>
        name === 'HEAD' && target.startsWith(BRANCH_PREFIX)
          ? undefined
          : `it takes only HEAD, and a target under ${BRANCH_PREFIX}`,
    },
  ],
  [
    'notes',
    {
      options: '--ref= -m= --message= -C= --reuse-message= -f --force --allow-empty --ignore-missing',
      check: (parsed) => {
        const [action = 'list'] = parsed.operands;
        if (!NOTES_ACTIONS.includes(action)) return `it takes only ${NOTES_ACTIONS.join(', ')}`;
        const hasText = hasAny(parsed, '-m', '--message', '-C', '--reuse-message');
        return ['add', 'append'].includes(action) && !hasText ? 'without -m or -C it would start an editor' : undefined;
      },
    },
  ],
]);

/**
 * Returns the arguments to run. Each option is spelled out, so that Git cannot parse it differently from this check.
 */
export async function checkCommand([name = '', ...args]: string[], stdin: string, limits: Limits): Promise<string[]> {
  const rule = RULES.get(name);
  if (!rule) {
    throw new ComitiaError(
      'invalid',
      `git ${JSON.stringify(name.slice(0, 100))} is not allowed. Allowed are: ${[...RULES.keys()].join(', ')}`,
    );
  }
  if (Buffer.byteLength(args.join(' ')) > MAX_ARGUMENT_BYTES) throw argumentsTooLong();
  const refuse = (why: string): ComitiaError =>
    new ComitiaError(
      'invalid',
      `git ${name} is refused: ${why}. Its allowed options are: ${rule.options.replaceAll('=', ' VALUE')}`,
    );
  if (args.some((arg) => arg.includes('\0'))) throw refuse('an argument holds a NUL');

  const allowed = new Map(rule.options.split(' ').map((option) => [option.replace('=', ''), option.endsWith('=')]));
  const parsed: Parsed = { options: new Set(), operands: [], stdin };
  const checked = [name];
  await new Slices().forEach(tokensOf(args, allowed), (token) => {
    if (token.kind === 'positional') {
      if (token.value.startsWith('-')) throw refuse(`${JSON.stringify(token.value)} would be taken for an option`);
      parsed.operands.push(token.value);
      checked.push(token.value);
    } else {
      const { rawName, value } = token;
      if (!allowed.has(rawName)) throw refuse(`${JSON.stringify(rawName.slice(0, 100))} is not allowed`);
      if (allowed.get(rawName) !== (value !== undefined))
        throw refuse(`${rawName} takes ${value === undefined ? 'a' : 'no'} value`);
      if (['--sort', '--format'].includes(rawName) && /(?<!contents:)signature|describe/.test(value ?? '')) {
        throw refuse('the fields signature and describe would start a program');
      }
      parsed.options.add(rawName);
      checked.push(
        ...(value === undefined ? [rawName] : rawName.startsWith('--') ? [`${rawName}=${value}`] : [rawName, value]),
      );
    }
  });
  if (stdin !== '' && !parsed.options.has('--stdin')) throw refuse('only update-ref --stdin reads input');
  const fault = await rule.check?.(parsed, limits);
  if (fault) throw refuse(fault);
  return checked;
}

type Token = { kind: 'positional'; value: string } | { kind: 'option'; rawName: string; value?: string };

/** Splits arguments into options and operands. Node's `parseArgs` takes quadratic time, which is seconds at the limit. */
function* tokensOf(args: string[], takesValue: Map<string, boolean>): Generator<Token> {
  let optionsHaveEnded = false;
  for (let next = 0; next < args.length; ) {
    const arg = args[next++] as string;
    if (optionsHaveEnded || arg === '-' || !arg.startsWith('-')) {
      yield { kind: 'positional', value: arg };
    } else if (arg === '--') {
      optionsHaveEnded = true;
    } else if (arg.startsWith('--')) {
      const equals = arg.indexOf('=', 3);
      if (equals >= 0) yield { kind: 'option', rawName: arg.slice(0, equals), value: arg.slice(equals + 1) };
      else yield { kind: 'option', rawName: arg, value: takesValue.get(arg) ? args[next++] : undefined };
    } else {
      for (let at = 1; at < arg.length; at++) {
        const rawName = `-${arg[at]}`;
        // A dash at the end of a bundle stands for `--`.
        optionsHaveEnded = rawName === '--' && at === arg.length - 1;
        if (optionsHaveEnded) break;
        const hasValue = takesValue.get(rawName);
        yield { kind: 'option', rawName, value: hasValue ? arg.slice(at + 1) || args[next++] : undefined };
        if (hasValue) break;
      }
    }
  }
}

/** Refuses names outside `refs/`, which Git would treat as the paths of other files in the repository. */
async function checkUpdateRef({ options, operands, stdin }: Parsed, limits: Limits): Promise<string | undefined> {
  const slices = new Slices();
  const refs = operands.slice(0, 1);
  let followsHead = !options.has('--no-deref');
  for (const [line] of stdin.matchAll(/[^\n]+/g)) {
    if (slices.due) await slices.pause();
    if (line === 'option no-deref') followsHead = false;
    if (STDIN_CONTROLS.includes(line)) continue;
    const [verb = '', ref = ''] = line.split(' ', 2);
    if (!STDIN_UPDATES.includes(verb)) {
      return `${JSON.stringify(line.slice(0, 100))} is none of ${[...STDIN_UPDATES, ...STDIN_CONTROLS].join(', ')}`;
    }
    // One character past the limit is enough to have a name refused.
    if (refs.push(ref.slice(0, limits.refNameBytes + 1)) > limits.refs) throw tooManyRefs(limits);
  }
  for (const ref of refs) {
    if (slices.due) await slices.pause();
    if (ref === 'HEAD' && !followsHead) return 'HEAD must go on naming a branch';
    const error = ref === 'HEAD' ? undefined : refNameError(refFromText(ref), limits);
    if (error) return error.message;
  }
  return undefined;
}

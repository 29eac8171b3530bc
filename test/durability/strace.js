import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

const KINDS = {
  write: ['write', 'writev', 'pwrite64', 'pwritev', 'pwritev2', 'ftruncate'],
  sync: ['fsync', 'fdatasync'],
  create: ['open', 'openat', 'creat', 'mkdir', 'mkdirat'],
  rename: ['rename', 'renameat', 'renameat2'],
  link: ['link', 'linkat'],
  remove: ['unlink', 'unlinkat', 'rmdir'],
  run: ['execve'],
};
const KIND_OF = new Map(Object.entries(KINDS).flatMap(([kind, calls]) => calls.map((call) => [call, kind])));

/** The command that traces a program and its children into `folder`, a file for each thread. */
export function straceInto(folder, bytesPerWrite = 9000) {
  // With `?`, a call that this architecture lacks is no error.
  const calls = [...KIND_OF.keys()].map((call) => `?${call}`).join(',');
  return [
    'strace',
    '-D',
    '-ff',
    '--seccomp-bpf',
    '-ttt',
    '-T',
    '-y',
    '-s',
    `${bytesPerWrite}`,
    '-e',
    calls,
    '-o',
    join(folder, 'thread'),
  ];
}

/**
 * The calls that succeeded, as `{kind, call, args, path, to?, data?, start, end}`, in microseconds and in the order of
 * their ends. A write to a file that was opened with `O_DSYNC` is followed by a sync.
 */
export function readTrace(folder) {
  const eventsOf = (thread) => readFileSync(join(folder, thread), 'latin1').split('\n').flatMap(parseLine);
  const events = readdirSync(folder).flatMap(eventsOf);
  const synchronous = new Set(
    events.filter(({ kind, args }) => kind === 'create' && args.includes('O_DSYNC')).map(({ path }) => path),
  );
  const syncs = events
    .filter(({ kind, call, path }) => kind === 'write' && call !== 'ftruncate' && synchronous.has(path))
    .map(({ path, end }) => ({ kind: 'sync', path, start: end + 1, end: end + 1 }));
  return [...events, ...syncs].sort((a, b) => a.end - b.end);
}

const ESCAPES = { n: '\n', t: '\t', r: '\r', v: '\v', f: '\f' };

/** What a call of the kind `write` has written. */
export function bytesOf({ data }) {
  const quoted = Array.from(data.matchAll(/"([^"\\]*(?:\\.[^"\\]*)*)"/g), ([, text]) => text);
  const decode = (_, octal, letter) =>
    octal ? String.fromCharCode(Number.parseInt(octal, 8)) : (ESCAPES[letter] ?? letter);
  return Buffer.from(quoted.map((text) => text.replace(/\\(?:([0-7]{1,3})|(.))/g, decode)).join(''), 'latin1');
}

function parseLine(line) {
  const [, at, call, args, took] = /^(\d+\.\d+) (\w+)\((.*)\) += \d.* <(\d+\.\d+)>$/.exec(line) ?? [];
  if (!at || (call.startsWith('open') && !args.includes('O_CREAT'))) return [];
  const [start, duration] = [at, took].map((seconds) => Number(seconds.replace('.', '')));
  const event = { kind: KIND_OF.get(call), call, args, start, end: start + duration };
  if (event.kind === 'write' || event.kind === 'sync') {
    const [, path, data] = /^\d+<(.*?)>(.*)/.exec(args);
    return { ...event, path, data };
  }
  const names = args.matchAll(/(?:<([^>]*)>, )?"([^"]*)"/g);
  const [path, to] = Array.from(names, ([, folder = '/', name]) => resolve(folder, name));
  return { ...event, path, to };
}

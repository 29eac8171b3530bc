import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

const KINDS = {
  write: ['write', 'writev', 'pwrite64', 'pwritev', 'pwritev2', 'ftruncate'],
  sync: ['fsync', 'fdatasync'],
  create: ['open', 'openat', 'creat', 'mkdir', 'mkdirat'],
  rename: ['rename', 'renameat', 'renameat2'],
  link: ['link', 'linkat'],
  remove: ['unlink', 'unlinkat', 'rmdir'],
};
const KIND_OF = new Map(Object.entries(KINDS).flatMap(([kind, calls]) => calls.map((call) => [call, kind])));

/** The command that traces a program and its children into `folder`, a file for each thread. */
export function straceInto(folder) {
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
    '9000',
    '-e',
    calls,
    '-o',
    join(folder, 'thread'),
  ];
}

/** The calls that succeeded, as `{kind, path, to?, data?, start, end, thread}`, in microseconds and in the order of their ends. */
export function readTrace(folder) {
  const eventsOf = (thread) =>
    readFileSync(join(folder, thread), 'latin1')
      .split('\n')
      .flatMap(parseLine)
      .map((event) => ({ ...event, thread }));
  return readdirSync(folder)
    .flatMap(eventsOf)
    .sort((a, b) => a.end - b.end);
}

function parseLine(line) {
  const [, at, call, args, took] = /^(\d+\.\d+) (\w+)\((.*)\) += \d.* <(\d+\.\d+)>$/.exec(line) ?? [];
  if (!at || (call.startsWith('open') && !args.includes('O_CREAT'))) return [];
  const [start, duration] = [at, took].map((seconds) => Number(seconds.replace('.', '')));
  const event = { kind: KIND_OF.get(call), start, end: start + duration };
  if (event.kind === 'write' || event.kind === 'sync') {
    const [, path, data] = /^\d+<(.*?)>(.*)/.exec(args);
    return { ...event, path, data };
  }
  const names = args.matchAll(/(?:<([^>]*)>, )?"([^"]*)"/g);
  const [path, to] = Array.from(names, ([, folder = '/', name]) => resolve(folder, name));
  return { ...event, path, to };
}

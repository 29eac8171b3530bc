/**
 * Starts short commands from a pool of shells. Node starts a program by copying its own process, which for a test
 * worker costs more than a small Git command does. A shell is small, and so is cheap to copy.
 */

import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import type { Readable } from 'node:stream';

const MARK = randomUUID();
const END = new RegExp(`${MARK} (\\d+)\n$`);

const quote = (word: unknown) => `'${String(word).replaceAll("'", "'\\''")}'`;

/** What a command wrote to the stream, as latin1, and the exit status that the shell wrote after it. */
function readToMark(stream: Readable): Promise<{ text: string; code: number }> {
  return new Promise((resolve, reject) => {
    let text = '';
    let tail = '';
    const fail = () => reject(new Error('the shell has ended'));
    const read = (chunk: string) => {
      text += chunk;
      tail = (tail + chunk).slice(-100);
      const end = END.exec(tail);
      if (!end) return;
      stream.off('data', read).off('close', fail);
      resolve({ text: text.slice(0, -end[0].length), code: Number(end[1]) });
    };
    stream.on('data', read).on('close', fail);
  });
}

/** The shells end when this process does, because their input closes. */
export class Shells {
  readonly #idle: ChildProcessWithoutNullStreams[] = [];

  constructor(readonly env: NodeJS.ProcessEnv) {}

  /** The command gets no input, and must leave no process behind that could write to its output later. */
  async run(cwd: string, command: string[], env: NodeJS.ProcessEnv = {}) {
    const shell = this.#idle.pop() ?? this.#start();
    const output = Promise.all([readToMark(shell.stdout), readToMark(shell.stderr)]);
    const settings = Object.entries(env).map(([name, value]) =>
      value === undefined ? `unset ${name}` : `export ${name}=${quote(value)}`,
    );
    const steps = [`cd ${quote(cwd)}`, ...settings, `exec ${command.map(quote).join(' ')}`];
    const line = `(${steps.join(' && ')}) </dev/null`;
    shell.stdin.write(`${line}; end="${MARK} $?"; echo "$end"; echo "$end" >&2\n`);
    const [stdout, stderr] = await output;
    this.#idle.push(shell);
    return { code: stdout.code, stdout: stdout.text, stderr: stderr.text };
  }

  #start(): ChildProcessWithoutNullStreams {
    const shell = spawn('/bin/sh', [], { cwd: '/', env: this.env });
    shell.stdout.setEncoding('latin1');
    shell.stderr.setEncoding('latin1');
    return shell;
  }
}

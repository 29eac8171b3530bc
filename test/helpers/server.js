import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

export const BIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const FAULTS = new URL('./faults.js', import.meta.url).href;

/** A real `comitia node` or `comitia coordinator` process. It comes back on the same address when restarted. */
export class Server {
  address = '127.0.0.1:0';
  /** Log lines of all its lives, parsed. */
  logs = [];
  /** A program and its arguments, which runs the server in its own process, as `strace -D` does. */
  launcher = [];
  /** The build that it runs from its next start on. Traps work only in this checkout's. */
  bin = BIN;
  #child;
  #traps = 0;

  constructor(name, args, env) {
    Object.assign(this, { name, args, env });
  }

  get pid() {
    return this.#child.pid;
  }

  get isRunning() {
    return this.#child !== undefined && this.#child.exitCode === null && this.#child.signalCode === null;
  }

  async start() {
    const [execPath, ...launch] = [...this.launcher, process.execPath];
    const child = fork(this.bin, [...this.args, '--listen', this.address], {
      env: { PATH: process.env.PATH, ...this.env },
      execPath,
      execArgv: [...launch, '--import', FAULTS],
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    this.#child = child;
    this.exited = once(child, 'close');
    const first = this.logs.length;
    const listening = await new Promise((resolve, reject) => {
      createInterface({ input: child.stderr }).on('line', (line) => {
        const entry = line.startsWith('{') ? JSON.parse(line) : { level: 60, msg: line };
        this.logs.push(entry);
        if (process.env.SHOW_LOGS) console.error(this.name, line);
        if (entry.msg === 'listening') resolve(entry);
      });
      child.on('close', () =>
        reject(
          new Error(
            this.logs
              .slice(first)
              .map((entry) => entry.msg)
              .join('\n'),
          ),
        ),
      );
    });
    this.address = listening.address;
    this.grpcAddress = listening.grpcAddress;
    this.sshAddress = listening.sshAddress;
  }

  signal(name) {
    this.#child.kill(name);
  }

  /** Resolves to `[code, signal]` once it has ended. */
  kill(signal = 'SIGKILL') {
    this.#child?.kill(signal);
    return this.exited;
  }

  async restart() {
    await this.kill();
    await this.start();
  }

  /** The most memory that the process has held, in bytes. */
  async peakMemory() {
    this.#child.send({ usage: true });
    const [{ usage }] = await once(this.#child, 'message');
    return usage.maxRSS * 1024;
  }

  /** The bytes that it still holds after a garbage collection. */
  async liveMemory() {
    this.#child.send({ heap: true });
    return (await once(this.#child, 'message'))[0].heap;
  }

  /** Sets a trap, as faults.js describes. Returns `sprung`, a promise, and `release` for a trap that holds. */
  async trap(at, method, action, options = {}) {
    const child = this.#child;
    const id = ++this.#traps;
    const heard = (key) =>
      new Promise((resolve) => child.on('message', (message) => message[key] === id && resolve(message)));
    const [set, sprung] = [heard('set'), heard('sprung')];
    child.setMaxListeners(0).send({ trap: { id, at, method, action, ...options } });
    const { error } = await set;
    if (error) throw new Error(error);
    return { sprung, release: () => child.send({ release: id }) };
  }
}

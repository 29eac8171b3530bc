import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import type { Service } from '../../dist/cli/server/service.js';
import { type FaultPoint, lookUp } from './fault-points.js';
import type { Order, Report, Trap } from './faults.js';

export const BIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const FAULTS = new URL('../../.build/helpers/faults.js', import.meta.url).href;
const BUNDLED = fileURLToPath(new URL('../../.build/helpers/bundled.cjs', import.meta.url));

/** The script that Node should run for a build. For this checkout's, it is the bundle, which starts much faster. */
export function scriptOf(bin = BIN): string {
  // Chaos and the benchmark do not run under Vitest, and so run the modules as users do.
  return bin === BIN && process.env.VITEST && !process.env.UNBUNDLED ? BUNDLED : bin;
}

export type Env = Record<string, string | undefined>;
export type LogEntry = { level: number; msg: string } & Record<string, unknown>;
type Exit = [code: number | null, signal: NodeJS.Signals | null];

/** A real `comitia node` or `comitia coordinator` process. It comes back on the same address when restarted. */
export class Server {
  address = '127.0.0.1:0';
  grpcAddress?: string;
  sshAddress?: string;
  /** Log lines of all its lives, parsed. */
  logs: LogEntry[] = [];
  /** A program and its arguments, which runs the server in its own process, as `strace -D` does. */
  launcher: string[] = [];
  /** The build that it runs from its next start on. Traps work only in this checkout's. */
  bin = BIN;
  /** Resolves when its latest life has ended. */
  exited?: Promise<Exit>;
  #child?: ChildProcess;
  #traps = 0;

  constructor(
    public name: string,
    public args: string[],
    public env: Env,
  ) {}

  get pid(): number {
    return this.#started.pid as number;
  }

  get isRunning(): boolean {
    return this.#child !== undefined && this.#child.exitCode === null && this.#child.signalCode === null;
  }

  async start(): Promise<void> {
    const [execPath, ...launch] = [...this.launcher, process.execPath];
    // A module that is preloaded to patch the product would not reach the bundle's copy of it.
    const script = this.env.NODE_OPTIONS?.includes('--import') ? this.bin : scriptOf(this.bin);
    const child = fork(script, [...this.args, '--listen', this.address], {
      env: { PATH: process.env.PATH, NODE_OPTIONS: process.env.TEST_NODE_OPTIONS, TEST_TRAPS: '1', ...this.env },
      execPath,
      execArgv: script === BUNDLED ? launch : [...launch, '--import', FAULTS],
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    this.#child = child.setMaxListeners(0);
    this.exited = once(child, 'close') as Promise<Exit>;
    const first = this.logs.length;
    const listening = await new Promise<Service['addresses']>((resolve, reject) => {
      createInterface({ input: child.stderr as Readable }).on('line', (line) => {
        const entry = line.startsWith('{') ? JSON.parse(line) : { level: 60, msg: line };
        this.logs.push(entry);
        if (process.env.SHOW_LOGS) console.error(this.name, line);
        if (entry.msg === 'listening') resolve(entry);
      });
      child.on('close', () => {
        const messages = this.logs.slice(first).map((entry) => entry.msg);
        reject(new Error(messages.join('\n')));
      });
    });
    this.address = listening.address;
    this.grpcAddress = listening.grpcAddress;
    this.sshAddress = listening.sshAddress;
  }

  signal(name: NodeJS.Signals): void {
    this.#started.kill(name);
  }

  /** Resolves once it has ended. */
  kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<Exit> | undefined {
    this.#child?.kill(signal);
    return this.exited;
  }

  async restart(): Promise<void> {
    await this.kill();
    await this.start();
  }

  /** The most memory that the process has held, in bytes. */
  peakMemory(): Promise<number> {
    return this.#measure('peakBytes');
  }

  /** The bytes that it still holds after a garbage collection. */
  liveMemory(): Promise<number> {
    return this.#measure('liveBytes');
  }

  /** Sets a trap at one of `POINTS`. Returns `sprung`, a promise, and `release` for a trap that holds. */
  async trap(
    at: Trap['at'],
    point: FaultPoint,
    action: Trap['action'],
    options: Pick<Trap, 'skip' | 'repeats' | 'matching' | 'code' | 'details'> = {},
  ) {
    lookUp(point);
    const child = this.#started;
    const id = ++this.#traps;
    const set = this.#heard((report) => report.set === id);
    const sprung = this.#heard((report) => report.sprung === id);
    child.send({ trap: { id, at, point, action, ...options } } satisfies Order);
    const { error } = await set;
    if (error) throw new Error(error);
    return { sprung, release: () => child.send({ release: id } satisfies Order) };
  }

  get #started(): ChildProcess {
    if (!this.#child) throw new Error(`${this.name} has never been started`);
    return this.#child;
  }

  #heard(wanted: (report: Report) => boolean): Promise<Report> {
    return new Promise((resolve) => this.#started.on('message', (report: Report) => wanted(report) && resolve(report)));
  }

  async #measure(measure: 'peakBytes' | 'liveBytes'): Promise<number> {
    this.#started.send({ measure } satisfies Order);
    return (await this.#heard((report) => measure in report))[measure] as number;
  }
}

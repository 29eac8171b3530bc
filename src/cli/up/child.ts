import { type ChildProcess, spawn } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { messageOf } from '../../common/errors.js';
import { printNotice } from '../output.js';
import { appendLog, FATAL_LEVEL, parseLogLine, summarize, WARN_LEVEL } from './child-log.js';
import type { ClusterFolder } from './folder.js';

export const MAIN = fileURLToPath(new URL('../main.js', import.meta.url));

const FIRST_BACKOFF_MS = 1000;
const LAST_BACKOFF_MS = 15_000;
/** After a process has served for this long, its restart backoff is reset. */
const STEADY_MS = 5000;
const MAX_FATAL_LINES = 20;

export interface Addresses {
  address: string;
  grpcAddress?: string;
  sshAddress?: string;
}

export interface ChildSpec {
  name: string;
  /** The arguments, without the addresses to listen on. */
  args: string[];
  env: NodeJS.ProcessEnv;
  listen: Addresses;
  /** Runs before every start. */
  prepare(): void;
}

/** One process of a local cluster. Once it has listened, it is restarted on the same addresses whenever it dies. */
export class Child {
  readonly #spec: ChildSpec;
  readonly #folder: ClusterFolder;
  readonly #stopping = new AbortController();
  #process: ChildProcess | undefined;
  #supervising: Promise<void> | undefined;

  constructor(spec: ChildSpec, folder: ClusterFolder) {
    this.#spec = spec;
    this.#folder = folder;
  }

  /** Resolves once the process listens. It rejects with the cause if the first process ends before that. */
  start(): Promise<Addresses> {
    return new Promise((resolve, reject) => {
      this.#supervising = this.#supervise(resolve).catch(reject);
    });
  }

  async stop(timeoutMs: number): Promise<void> {
    this.#stopping.abort();
    this.#process?.kill('SIGTERM');
    // A stopped process would not handle the SIGTERM.
    this.#process?.kill('SIGCONT');
    const timer = setTimeout(() => this.kill(), timeoutMs);
    await this.#supervising;
    clearTimeout(timer);
  }

  kill(): void {
    this.#stopping.abort();
    this.#process?.kill('SIGKILL');
  }

  async #supervise(onReady: (addresses: Addresses) => void): Promise<void> {
    const { name, listen } = this.#spec;
    const { signal } = this.#stopping;
    let bound: Addresses | undefined;
    let backoffMs = FIRST_BACKOFF_MS;
    while (!signal.aborted) {
      let listeningSince = Number.POSITIVE_INFINITY;
      const ending = await this.#run(bound ?? listen, (addresses) => {
        if (bound) printNotice(`${name} is back`);
        bound = addresses;
        listeningSince = performance.now();
        onReady(addresses);
      }).catch(messageOf);
      if (!bound) throw new Error(`${name} could not start: ${ending}`);
      if (signal.aborted) return;
      if (performance.now() - listeningSince > STEADY_MS) backoffMs = FIRST_BACKOFF_MS;
      printNotice(`${name} died (${ending}); restarting it in ${backoffMs / 1000} s`);
      await sleep(backoffMs, undefined, { signal }).catch(() => {});
      backoffMs = Math.min(backoffMs * 2, LAST_BACKOFF_MS);
    }
  }

  /** Runs the process once, and says how it ended. */
  async #run(
    { address, grpcAddress, sshAddress }: Addresses,
    onListening: (addresses: Addresses) => void,
  ): Promise<string> {
    const { name, args, env, prepare } = this.#spec;
    const pidFile = this.#folder.path(`${name}.pid`);
    const logFile = this.#folder.path('logs', `${name}.log`);
    const listen = [`--listen=${address}`, ...(grpcAddress ? [`--grpc-listen=${grpcAddress}`] : [])];
    if (sshAddress) listen.push(`--ssh-listen=${sshAddress}`);
    prepare();
    // The child gets its own process group, so that Ctrl-C reaches only `up`, which stops the coordinator before the
    // nodes. No messages use the IPC channel: it closes when `up` dies, and the child then stops.
    const child = spawn(process.execPath, [MAIN, ...args, ...listen], {
      env,
      detached: true,
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    this.#process = child;
    const closed = new Promise<string>((resolve) => {
      child.on('error', (error) => resolve(error.message));
      child.on('close', (status, signal) => resolve(signal ?? `exit status ${status}`));
    });
    child.on('exit', () => killGroup(child));

    const fatalLines: string[] = [];
    createInterface({ input: child.stderr as Readable }).on('line', (text) => {
      appendLog(logFile, text);
      const line = parseLogLine(text);
      if (line.msg === 'listening' && line.address) {
        fatalLines.length = 0;
        onListening({ address: line.address, grpcAddress: line.grpcAddress, sshAddress: line.sshAddress });
      } else if (line.level >= FATAL_LEVEL) {
        if (line.msg && fatalLines.length < MAX_FATAL_LINES) fatalLines.push(line.msg);
      } else if (line.level >= WARN_LEVEL) {
        printNotice(`${name}: ${summarize(line)}`);
      }
    });

    try {
      if (child.pid) writeFileSync(pidFile, `${child.pid}\n`);
    } catch (error) {
      printNotice(`${name}: ${messageOf(error)}`);
    }
    const ending = await closed;
    rmSync(pidFile, { force: true });
    return fatalLines.join('\n') || ending;
  }
}

/** Ends the Git processes that a dead child left behind, before its successor opens the same repositories. */
function killGroup({ pid }: ChildProcess): void {
  try {
    if (pid) process.kill(-pid, 'SIGKILL');
  } catch {
    // The process group is empty already.
  }
}

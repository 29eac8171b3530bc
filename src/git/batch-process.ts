import { createInterface } from 'node:readline';
import { Semaphore } from '../common/async.js';
import { type GitCommand, GitError, type GitProcess, startGit } from './run.js';

/** Git keeps every object that it has looked at in memory, so a process is replaced after this many requests. */
const REQUESTS_PER_PROCESS = 20_000;

interface Running {
  git: GitProcess;
  lines: AsyncIterator<string>;
  requests: number;
}

/**
 * A long-lived Git process that answers lines of input with lines of output. It starts on demand, and ends when idle.
 */
export class GitBatchProcess {
  readonly #lock = new Semaphore();
  #running?: Running;
  #idle?: NodeJS.Timeout;

  constructor(
    readonly command: GitCommand,
    readonly idleMs: number,
  ) {}

  /** Sends `input`, and reads `replyLines` lines. */
  request(input: string, replyLines: number): Promise<string[]> {
    return this.#lock.run(async () => {
      clearTimeout(this.#idle);
      this.#running ??= await this.#start();
      const running = this.#running;
      running.git.stdin.write(input, 'latin1');
      const lines: string[] = [];
      while (lines.length < replyLines) {
        const { done, value } = await running.lines.next();
        if (done) {
          this.#running = undefined;
          throw new GitError(this.command.args[0], await running.git.exit);
        }
        lines.push(value);
      }
      if (++running.requests >= REQUESTS_PER_PROCESS) await this.#end();
      else this.#idle = setTimeout(() => void this.close(), this.idleMs).unref();
      return lines;
    });
  }

  close(): Promise<void> {
    return this.#lock.run(() => this.#end());
  }

  async #start(): Promise<Running> {
    const git = await startGit(this.command);
    const lines = createInterface({ input: git.stdout.setEncoding('latin1') })[Symbol.asyncIterator]();
    void git.exit.then(() => {
      if (this.#running?.git === git) this.#running = undefined;
    });
    return { git, lines, requests: 0 };
  }

  async #end(): Promise<void> {
    clearTimeout(this.#idle);
    const git = this.#running?.git;
    git?.stdin.end();
    await git?.exit;
    this.#running = undefined;
  }
}

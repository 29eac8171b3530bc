/** Runs jobs in the worker, one at a time. */

import type { Input, Jobs, Reply, Request } from './jobs.js';

const LOAD_MS = 20_000;
const JOB_MS = 4000;
const SCRIPT = new URL('./main.js', import.meta.url).href;

/** TypeScript does not declare Trusted Types, and not every browser has them. */
interface TrustedTypes {
  createPolicy(name: string, rules: { createScriptURL(): string }): { createScriptURL(input: string): string };
}

const { trustedTypes } = globalThis as { trustedTypes?: TrustedTypes };
const script =
  trustedTypes?.createPolicy('comitia-worker', { createScriptURL: () => SCRIPT }).createScriptURL('') ?? SCRIPT;

let idle: Worker | undefined;
let queue: Promise<unknown> = Promise.resolve();

/** Gives undefined if the job fails, takes too long or is aborted. */
export function inWorker<Name extends keyof Jobs>(
  name: Name,
  input: Input<Name>,
  signal: AbortSignal,
): Promise<ReturnType<Jobs[Name]> | undefined> {
  const done = queue.then(() => (signal.aborted ? undefined : run({ name, input }, signal))).catch(() => undefined);
  queue = done;
  return done as Promise<ReturnType<Jobs[Name]> | undefined>;
}

function run(request: Request, signal: AbortSignal): Promise<unknown> {
  const worker = idle ?? new Worker(script, { type: 'module' });
  idle = undefined;
  return new Promise((resolve) => {
    const finish = (output?: unknown): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', end);
      Object.assign(worker, { onmessage: null, onerror: null });
      resolve(output);
    };
    const end = (): void => {
      worker.terminate();
      finish();
    };
    let timer = setTimeout(end, LOAD_MS);
    let hasStarted = false;
    signal.addEventListener('abort', end);
    worker.onerror = end;
    worker.onmessage = ({ data }: MessageEvent<Reply>) => {
      if (data === 'started') {
        hasStarted = true;
        clearTimeout(timer);
        timer = setTimeout(end, JOB_MS);
      } else if (hasStarted) {
        idle = worker;
        finish(data.output);
      } else {
        // A worker never tries again to load a module that has once failed to load.
        end();
      }
    };
    worker.postMessage(request);
  });
}

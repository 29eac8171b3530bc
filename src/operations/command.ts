import { randomUUID } from 'node:crypto';
import type { CommandAnswer } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import type { StagedPack } from '../coordinator/objects/staged-pack.js';
import type { Admission } from '../coordinator/write/admission.js';
import { CommandRun, type CommandRunDeps } from '../coordinator/write/command-run.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { WriterControls } from '../coordinator/write/writer-controls.js';
import { checkCommand } from '../git/command-policy.js';
import { type Program, stateOf } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { checkBranch, findRepository, type LookupDeps, type Repo } from './names.js';
import { checkNames } from './refs.js';

export interface CommandDeps extends CommandRunDeps, LookupDeps {
  limits: Limits;
  writers: WriterControls;
  admission: Admission;
  idempotency: Idempotency;
}

/** Runs an allowed Git command on every replica. Its changes apply together, and only if Git exits with 0. */
export function runGitCommand(
  deps: CommandDeps,
  repo: Repo,
  args: string[],
  stdin: string,
  caller: Caller,
): Promise<CommandAnswer> {
  const run = async (): Promise<CommandAnswer> => {
    const program: Program = { kind: 'git', args: await checkCommand(args, stdin, deps.limits), stdin };
    return runProgram(deps, await findRepository(deps, repo), program, caller);
  };
  return deps.idempotency.once(
    caller,
    run,
    ({ exitCode, stdout, stderr, transaction, subtransactions, generation }) => ({
      exitCode,
      stdout,
      stderr,
      transaction,
      subtransactions,
      generation,
    }),
  );
}

/**
 * Runs a Git program on every replica. The replicas vote on each step, and the program's net change then goes through a
 * round. `approve` sees that change first, and can refuse it by throwing. `extra` is added to the answer, and is
 * recorded with it for the idempotency key.
 */
export async function runProgram<Extra extends object = object>(
  deps: CommandDeps,
  record: RepositoryRecord,
  program: Program,
  caller: Caller,
  { pack, approve, extra }: { pack?: StagedPack; approve?: (updates: readonly unknown[]) => void; extra?: Extra } = {},
): Promise<CommandAnswer & Partial<Extra>> {
  const { limits } = deps;
  const writer = deps.writers.of(record);
  await writer.gatherQuorum();
  const identity = {
    name: caller.actor.name,
    email: 'comitia@localhost',
    date: `@${Math.floor(Date.now() / 1000)} +0000`,
  };
  const id = randomUUID();
  const run = await writer.betweenRounds(({ base }) => {
    const request = { id, repo: record.id, state: stateOf(base), program, identity, requestId: caller.requestId };
    return new CommandRun(deps, record, writer.electorate, request, caller.actor, pack);
  }, true);
  const { trace } = run;
  try {
    const { updates, head, bytes, ...output } = await run.agreed;
    const known = { ...(extra as Partial<Extra>), ...output, transaction: id };
    if (output.exitCode !== 0 || !(head || updates.some((update) => update.old !== update.new))) {
      const { generation } = run.request.state;
      trace.noteOutcome(output.exitCode === 0 ? 'unchanged' : 'aborted', generation);
      return { ...known, generation };
    }
    trace.noteOutcome('running', run.request.state.generation);
    approve?.(updates);
    await checkNames(updates, limits);
    if (head) checkBranch(head.new, limits);
    const subtransaction = { updates, head, quarantine: pack?.id ?? id };
    // The program may have run for long, and its write must meet today's policies under today's name.
    const current = await findRepository(deps, `id:${record.id}`);
    const result = await deps.admission.submitAtomic(current, subtransaction, {
      ...caller,
      type: program.kind,
      attachment: run,
      bytes: pack?.bytes ?? bytes,
      known,
    });
    trace.noteOutcome('committed', result.outcome.generation);
    trace.round = result.trace;
    return { ...known, generation: result.outcome.generation };
  } catch (caught) {
    const { code, message, details } = ComitiaError.from(caught);
    trace.noteOutcome(code === 'outcome_unknown' ? 'unknown' : 'aborted');
    throw new ComitiaError(code, message, { ...details, transaction: id });
  } finally {
    trace.report('command');
    run.release();
  }
}

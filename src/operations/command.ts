import type { CommandAnswer } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { StagedPack } from '../coordinator/objects/staged-pack.js';
import { CommandRun } from '../coordinator/write/command-run.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import { checkCommand } from '../git/command-policy.js';
import { type Program, stateOf } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { checkBranch, findRepository, type Repo } from './names.js';
import { checkNames } from './refs.js';
import { submitAtomic } from './submit.js';

/** Runs an allowed Git command on every replica. Its changes apply together, and only if Git exits with 0. */
export function runGitCommand(
  coordinator: Coordinator,
  repo: Repo,
  args: string[],
  stdin: string,
  caller: Caller,
): Promise<CommandAnswer> {
  const run = async (): Promise<CommandAnswer> => {
    const program: Program = { kind: 'git', args: checkCommand(args, stdin, coordinator.options.limits), stdin };
    return runProgram(coordinator, await findRepository(coordinator, repo), program, caller);
  };
  return coordinator.idempotency.once(
    caller,
    run,
    ({ exitCode, stdout, stderr, transaction, subtransactions, generation }) => ({
      ...{ exitCode, stdout, stderr, transaction, subtransactions, generation },
    }),
  );
}

/**
 * The replicas vote on each step of the program, and its net change then goes through the three phases.
 * `approve` sees that change first, and throws to refuse it.
 */
export async function runProgram(
  coordinator: Coordinator,
  record: RepositoryRecord,
  program: Program,
  caller: Caller,
  { pack, approve }: { pack?: StagedPack; approve?: (updates: readonly unknown[]) => void } = {},
): Promise<CommandAnswer> {
  const { cluster, traces, options, observer } = coordinator;
  const writer = coordinator.writerOf(record);
  await writer.gatherQuorum();
  const identity = {
    name: caller.actor.name,
    email: 'comitia@localhost',
    date: `@${Math.floor(Date.now() / 1000)} +0000`,
  };
  const run = await writer.betweenRounds(({ base, record: { replicas } }) => {
    const trace = traces.begin(record.id, replicas, cluster.threshold(replicas.length), observer);
    trace.attribute(record.name, [{ ...caller, type: program.kind }]);
    const request = {
      id: trace.id,
      repo: record.id,
      state: stateOf(base),
      program,
      identity,
      requestId: caller.requestId,
    };
    return new CommandRun(coordinator, writer.lanes, request, trace, pack);
  }, true);
  const { trace } = run;
  try {
    const { updates, head, ...output } = await run.agreed;
    const known = { ...output, transaction: trace.id };
    trace.generation = run.request.state.generation;
    if (output.exitCode !== 0 || !(head || updates.some((update) => update.old !== update.new))) {
      trace.outcome = output.exitCode === 0 ? 'unchanged' : 'aborted';
      return { ...known, generation: trace.generation };
    }
    approve?.(updates);
    checkNames(updates, options.limits);
    if (head) checkBranch(head.new, options.limits);
    const subtransaction = { updates, head, quarantine: pack?.id ?? trace.id };
    const result = await submitAtomic(coordinator, record, subtransaction, {
      ...caller,
      type: program.kind,
      attachment: run,
      known,
    });
    Object.assign(trace, { outcome: 'committed', generation: result.outcome.generation, carrier: result.trace });
    return { ...known, generation: result.outcome.generation };
  } catch (caught) {
    const { code, message, details } = ComitiaError.from(caught);
    Object.assign(trace, { outcome: code === 'outcome_unknown' ? 'unknown' : 'aborted', generation: undefined });
    throw new ComitiaError(code, message, { ...details, transaction: trace.id });
  } finally {
    observer?.transactionEnded('command', trace.outcome, trace.view().subtransactionCount);
    run.release();
  }
}

import { hash } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ComitiaError } from '../../common/errors.js';
import { zeroOid } from '../../git/object-id.js';
import { headText, parseRefLines } from '../../git/ref-formats.js';
import { type RefName, refFromText, refToText } from '../../git/ref-name.js';
import { asLines, GitError, runGit, wasCutShort } from '../../git/run.js';
import { applyChanges, changesBetween, type RefChange } from '../../protocol/ref-table.js';
import {
  type CommandRequest,
  type CommandResult,
  type CommandVote,
  type Exchange,
  isSameState,
  type Program,
} from '../../rpc/contract.js';
import { Quarantine, type Quarantines } from '../ingest/quarantine.js';
import type { AwaitPeers } from '../storage/command-slots.js';
import { readHead } from '../storage/layout.js';
import type { Scratch } from '../storage/scratch.js';
import { type Snapshot, snapshotOf } from '../transaction/snapshot.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { installHook, runHooked } from './hook.js';

type Output = Pick<CommandResult, 'exitCode' | 'stdout' | 'stderr'>;

/** This many ref names fit on a command line, even at their greatest length. */
const NAMES_PER_LOOKUP = 100;
/** Starting Git costs about as much as listing this many refs. */
const REFS_PER_START = 1000;

export interface CommandDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  quarantines: Quarantines;
}

/** Runs a stock Git command on a snapshot, and casts a vote for each of its ref transactions. */
export function command(deps: CommandDeps, request: CommandRequest, exchange: Exchange<'command'>): Promise<void> {
  const { program, state } = request;
  const { signal, send } = exchange;
  return deps.transactions.read({ ...request, waitMs: 0 }, signal, async (replica) => {
    if (!isSameState(replica.written.metadata, state)) throw replica.behind(state);
    const snapshot = snapshotOf(replica);
    await send('ready');
    await go(exchange);
    if (program.kind === 'mirror') snapshot.borrows.push(deps.quarantines.get(program.quarantine, replica).gitDir);

    await deps.scratch.withRepository(snapshot, async (gitDir) => {
      const quarantine = new Quarantine(gitDir, replica, true);
      const closing = await deps.scratch.commands.run(
        request.repo,
        async (awaitPeers) => {
          const run = new Run(gitDir, snapshot, request.identity, exchange, awaitPeers);
          await installHook(gitDir);
          if (program.kind === 'mirror') return run.close(await mirror(deps, run, program));
          const vote = await run.close(await run.git(program.args, Buffer.from(program.stdin)));
          const zero = zeroOid(snapshot.objectFormat);
          await quarantine.lookUp(
            vote.result.updates.flatMap((update) => (update.new === zero ? [] : update.new)),
            signal,
          );
          vote.result.bytes = await quarantine.looseBytes();
          if (vote.result.bytes > 0) quarantine.content = 'mixed';
          return vote;
        },
        signal,
      );
      await deps.quarantines.offer(request.id, quarantine, signal, () => send(closing));
    });
  });
}

/** Fetches the downloaded refs, whose objects are already staged. It prunes first, so that `a` can become `a/b`. */
async function mirror(deps: CommandDeps, run: Run, { refs, head }: Program & { kind: 'mirror' }): Promise<Output> {
  const kept = new Map(refs);
  const pruned = [...run.snapshot.refs.keys()].filter((ref) => !kept.has(ref));
  if (pruned.length > 0) {
    const deletions = Buffer.from(asLines(pruned.map((ref) => `delete ${ref}`)), 'latin1');
    const output = await run.git(['update-ref', '--stdin'], deletions);
    if (output.exitCode !== 0) return output;
  }
  if (head) await writeFile(join(run.gitDir, 'HEAD'), headText(head), 'latin1');
  if (refs.length === 0) return { exitCode: 0, stdout: '', stderr: '' };
  const options = ['--atomic', '--prune', '--quiet', '--no-tags', '--no-write-fetch-head', '--no-show-forced-updates'];
  return deps.scratch.withRepository({ ...run.snapshot, refs }, (download) =>
    run.git(['fetch', ...options, '--no-auto-maintenance', '--no-recurse-submodules', download, '+refs/*:refs/*']),
  );
}

/** Waits until the coordinator says `go`. If this node's vote was aborted, the coordinator ends the stream instead. */
async function go({ input }: Exchange<'command'>): Promise<void> {
  if ((await input.next()).done) throw new ComitiaError('unavailable', 'the command was aborted');
}

/** One run of a command in a scratch repository. It tracks the refs that this node has voted on so far. */
class Run {
  readonly #voted: Map<RefName, string>;
  #votedHead: RefName | undefined;
  readonly #named = new Set<RefName>();

  constructor(
    readonly gitDir: string,
    readonly snapshot: Snapshot,
    readonly identity: CommandRequest['identity'],
    readonly exchange: Exchange<'command'>,
    readonly awaitPeers: AwaitPeers,
  ) {
    this.#voted = new Map(snapshot.refs);
    this.#votedHead = snapshot.head;
  }

  async git(args: string[], stdin = Buffer.alloc(0)): Promise<Output> {
    const { name, email, date } = this.identity;
    const env = Object.fromEntries(
      ['GIT_AUTHOR', 'GIT_COMMITTER'].flatMap((role) => [
        [`${role}_NAME`, name],
        [`${role}_EMAIL`, email],
        [`${role}_DATE`, date],
      ]),
    );
    const { gitDir, exchange } = this;
    const { code, stdout, stderr } = await runHooked(
      { args, gitDir, env, signal: exchange.signal },
      stdin,
      async (named) => {
        const refs = named.filter((ref) => ref.startsWith('refs/'));
        for (const ref of refs) this.#named.add(ref);
        const vote = await this.#voteOn(refs, named.includes('HEAD'));
        if (vote.changes === 0) return;
        await exchange.send(vote);
        await this.awaitPeers(go(exchange));
      },
    );
    if (code === null || wasCutShort({ code, stderr })) throw new GitError(args[0], { code, stderr });
    return { exitCode: code, stdout, stderr: stderr.replaceAll(gitDir, '.') };
  }

  /** Casts the last vote, which covers the exit status and whatever Git changed without calling the hook. */
  async close(output: Output): Promise<CommandVote & { result: CommandResult }> {
    const vote = await this.#voteOn(undefined, true, output.exitCode);
    const { refs: before, head, objectFormat } = this.snapshot;
    const zero = zeroOid(objectFormat);
    // A ref that Git locked without changing it, as `verify` does, must still have that value when the write applies.
    const touched = new Set([...changesBetween(before, this.#voted).map(([ref]) => ref), ...this.#named]);
    const updates = [...touched]
      .sort()
      .map((ref) => ({ ref, old: before.get(ref) ?? zero, new: this.#voted.get(ref) ?? zero }));
    const moved = this.#votedHead === head ? undefined : { old: head, new: this.#votedHead ?? '' };
    return { ...vote, result: { ...output, updates, head: moved } };
  }

  /**
   * Reads the refs to see what really changed, since `verify` and `pack-refs` look like deletions in the hook's input.
   */
  async #voteOn(named: RefName[] | undefined, withHead: boolean, exitCode?: number): Promise<CommandVote> {
    const now = await this.#read(named);
    const among = (refs: Map<RefName, string>): Map<RefName, string> =>
      named ? new Map(named.flatMap((ref) => (refs.has(ref) ? [[ref, refs.get(ref) as string]] : []))) : refs;
    const changes: RefChange[] = changesBetween(among(this.#voted), among(now));
    applyChanges(this.#voted, changes);
    const head = withHead ? await readHead(this.gitDir) : this.#votedHead;
    if (head !== this.#votedHead) changes.push(['HEAD', head ?? 'detached']);
    this.#votedHead = head;

    const words = changes.slice(0, 3).map(([ref, value]) => `${value === null ? 'delete' : 'set'} ${refToText(ref)}`);
    if (changes.length > words.length) words.push(`${changes.length - words.length} more`);
    if (exitCode !== undefined) words.push(`exit ${exitCode}`);
    const digest = hash('sha256', JSON.stringify([changes, exitCode])).slice(0, 32);
    return { digest, summary: words.join(', '), changes: changes.length };
  }

  /**
   * Reads at least the named refs. Where it can, it reads only them, so that a small vote is cheap in a large
   * repository.
   */
  async #read(named: RefName[] | undefined): Promise<Map<RefName, string>> {
    const list = (patterns: string[]): Promise<string[]> => {
      const args = ['for-each-ref', '--format=%(objectname) %(refname)', ...patterns];
      return runGit({ args, gitDir: this.gitDir, signal: this.exchange.signal });
    };
    const isFew = named && named.length <= NAMES_PER_LOOKUP * Math.max(1, this.#voted.size / REFS_PER_START);
    // A name that is not valid UTF-8 cannot be passed as an argument.
    if (!isFew || named.some((ref) => refFromText(refToText(ref)) !== ref)) return parseRefLines(await list([]));
    const found: string[][] = [];
    for (let at = 0; at < named.length; at += NAMES_PER_LOOKUP) {
      found.push(await list(named.slice(at, at + NAMES_PER_LOOKUP).map(refToText)));
    }
    return parseRefLines(found.flat());
  }
}

import { PassThrough } from 'node:stream';
import { type ByteReader, reading } from '../../common/byte-reader.js';
import { ComitiaError, type ErrorCode } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { type Entry, emptyTree, FOLDER_MODE, kindOf, parseCommit } from '../../git/object-formats.js';
import { isOid, type ObjectFormat } from '../../git/object-id.js';
import { pathError } from '../../git/path.js';
import { BRANCH_PREFIX, refToText } from '../../git/ref-name.js';
import { type GitCommand, isGitRefusal, streamGit } from '../../git/run.js';
import { findEntries } from '../../git/trees.js';
import type { Refused } from '../../rpc/content.js';
import type { Read } from '../../rpc/contract.js';
import type { JobKind } from '../storage/git-slots.js';
import type { Scratch } from '../storage/scratch.js';
import type { Slot } from '../storage/slot.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';

const MAX_TREE_BYTES = 64 * 2 ** 20;
const KEPT_COMMIT_BYTES = 128 * 1024;
const FINAL = new Set<ErrorCode>(['invalid', 'not_found', 'conflict', 'merge_conflict', 'too_large']);

export interface ContentDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
}

/**
 * Turns an error that every current replica would give into an answer, so that the coordinator tries no other replica.
 */
export function asRefusal(error: unknown): Refused {
  if (error instanceof ComitiaError && FINAL.has(error.code)) return { refusal: error.toBody() };
  throw error;
}

/** Runs `task` with a view of a current replica. It counts towards the node's limit on Git processes. */
export function withView<T>(
  deps: ContentDeps,
  read: Read,
  signal: AbortSignal,
  task: (view: View, slot: Slot) => Promise<T>,
  kind: JobKind = 'read',
) {
  const job = (replica: Replica, slot: Slot): Promise<T> => {
    const gitInput = new PassThrough();
    const gitOutput = streamGit({ args: ['cat-file', '--batch'], gitDir: replica.path, signal }, gitInput);
    return reading(gitOutput, (reader) => task(new View(replica, gitInput, reader, signal), slot)).finally(() =>
      gitInput.destroy(),
    );
  };
  return deps.transactions
    .read(read, signal, (replica) => deps.scratch.jobs.run(kind, read.repo, (slot) => job(replica, slot), signal))
    .catch((error: unknown) => {
      // Git is asked only for objects that exist, so a failure means that this replica is damaged.
      throw isGitRefusal(error) ? new ComitiaError('unavailable', error.message, { reason: 'git' }) : error;
    });
}

/** Reads a replica's objects, one at a time, through one Git process. Git sees object IDs, and never a user's text. */
export class View {
  readonly format: ObjectFormat;
  readonly slices: Slices;
  readonly #gitInput: PassThrough;
  readonly #gitOutput: ByteReader;

  constructor(
    readonly replica: Replica,
    gitInput: PassThrough,
    gitOutput: ByteReader,
    readonly signal: AbortSignal,
  ) {
    this.format = replica.intactMetadata().objectFormat;
    this.slices = new Slices(signal);
    this.#gitInput = gitInput;
    this.#gitOutput = gitOutput;
  }

  /**
   * Describes a further Git command on the replica. Its environment keeps every version of Git from reading attributes
   * from HEAD, and from treating a path as pathspec magic.
   */
  git(args: string[]): GitCommand {
    const env = { GIT_LITERAL_PATHSPECS: '1', GIT_ATTR_SOURCE: emptyTree(this.format) };
    return { args, env, gitDir: this.replica.path, signal: this.signal };
  }

  /**
   * Returns the commit that a revision names. It reads the refs before its first `await`, so calls that are made
   * together see the same state.
   */
  async resolve(revision: string): Promise<string> {
    const { objects, written } = this.replica;
    const { refs, metadata } = written;
    const names = revision === 'HEAD' ? [metadata.head] : [revision, BRANCH_PREFIX + revision];
    const lower = revision.toLowerCase();
    const oid = isOid(lower, this.format) ? lower : names.map((name) => refs.values.get(name)).find(Boolean);
    const [found] = oid ? await objects.find([`${oid}^{}`]) : [];
    if (found?.type === 'commit') return found.oid;
    const shown = refToText(revision);
    const details = { reason: 'revision', revision: shown } as const;
    if (found) throw new ComitiaError('invalid', `${shown} is a ${found.type}, not a commit`, details);
    const hint = refs.values.has(`refs/tags/${revision}`) ? `: the tag is refs/tags/${shown}` : '';
    throw new ComitiaError('not_found', `there is no revision ${shown}${hint}`, details);
  }

  /** The body must be read to its end before another object is asked for. */
  async open(oid: string): Promise<{ size: number; body: AsyncIterable<Buffer> }> {
    const gitOutput = this.#gitOutput;
    this.#gitInput.write(`${oid}\n`);
    const size = Number((await gitOutput.until('\n')).split(' ')[2]);
    if (Number.isNaN(size))
      throw new ComitiaError('unavailable', `it cannot read the object ${oid}`, { reason: 'git' });
    async function* body(): AsyncGenerator<Buffer> {
      yield* gitOutput.run(size);
      await gitOutput.until('\n');
    }
    return { size, body: body() };
  }

  async commit(oid: string) {
    const { size, body } = await this.open(oid);
    const commit = parseCommit(oid, await startOf(body, Math.min(size, KEPT_COMMIT_BYTES)));
    if (size > KEPT_COMMIT_BYTES) commit.truncated = true;
    return commit;
  }

  async tree(oid: string): Promise<Buffer> {
    const { size, body } = await this.open(oid);
    const bytes = await startOf(body, size > MAX_TREE_BYTES ? 0 : size);
    if (bytes.length === size) return bytes;
    throw new ComitiaError('too_large', `the tree ${oid} is over the limit of ${MAX_TREE_BYTES} bytes`);
  }

  /** Returns the tree entry at a path in a commit. It follows no symbolic link. */
  async entry(commit: string, path: string): Promise<Entry> {
    let entry: Entry | undefined = { mode: FOLDER_MODE, oid: (await this.commit(commit)).tree };
    for (const name of path === '' ? [] : path.split('/')) {
      const tree: AsyncIterable<Buffer> | [] = kindOf(entry.mode) === 'folder' ? (await this.open(entry.oid)).body : [];
      entry = (await findEntries(tree, this.format, new Set([name]), this.slices)).get(name);
      if (!entry) throw pathError('not_found', path, `does not exist in ${commit}`);
    }
    return entry;
  }
}

/** Reads `source` to its end, and returns its first `size` bytes. */
export async function startOf(source: AsyncIterable<Buffer>, size: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(size);
  let filled = 0;
  for await (const chunk of source) filled += chunk.copy(bytes, filled);
  if (filled < size) throw new Error(`only ${filled} of ${size} bytes have arrived`);
  return bytes;
}

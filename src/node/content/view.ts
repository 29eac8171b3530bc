import type { PassThrough } from 'node:stream';
import type { ByteReader } from '../../common/byte-reader.js';
import { ComitiaError, type ErrorCode } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { parseCommit } from '../../git/commit-format.js';
import { type Entry, emptyTree, FOLDER_MODE, kindOf } from '../../git/object-formats.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { pathError } from '../../git/path.js';
import { refToText } from '../../git/ref-name.js';
import { askGit, asLines, type GitCommand, runGit } from '../../git/run.js';
import { findEntries } from '../../git/trees.js';
import type { Refused } from '../../rpc/content.js';
import type { Replica } from '../transaction/replica.js';
import { resolveCommit } from './revisions.js';

const MAX_OBJECT_BYTES = 64 * 2 ** 20;
const KEPT_COMMIT_BYTES = 128 * 1024;
const FINAL = new Set<ErrorCode>(['invalid', 'not_found', 'conflict', 'merge_conflict', 'too_large']);

/**
 * Turns an error that every current replica would give into an answer, so that the coordinator tries no other replica.
 */
export function asRefusal(error: unknown): Refused {
  if (error instanceof ComitiaError && FINAL.has(error.code)) return { refusal: error.toBody() };
  throw error;
}

/** Reads a replica's objects, one at a time, through one Git process. Git sees object IDs, and never a user's text. */
export class View {
  readonly format: ObjectFormat;
  readonly slices: Slices;
  readonly #gitInput: PassThrough;
  readonly #gitOutput: ByteReader;
  /** The commit that has been fetched from another repository. */
  borrowed?: string;

  /** `gitDir` is the replica, or a scratch repository that can read the replica's objects. */
  constructor(
    readonly replica: Replica,
    readonly gitDir: string,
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
    return { args, env, gitDir: this.gitDir, signal: this.signal };
  }

  /**
   * Returns the commit that a revision names. It reads the refs before its first `await`, so calls that are made
   * together see the same state.
   */
  resolve(revision: string): Promise<string> {
    return resolveCommit(this.replica, revision, this.signal);
  }

  /** Like `resolve`, for the request's `from`, which may be a revision of another repository. */
  async resolveFrom(revision: string): Promise<string> {
    return this.borrowed ?? this.resolve(revision);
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

  /** Reads a whole tree or commit. */
  async whole(type: 'tree' | 'commit', oid: string): Promise<Buffer> {
    const { size, body } = await this.open(oid);
    const bytes = await startOf(body, size > MAX_OBJECT_BYTES ? 0 : size);
    if (bytes.length === size) return bytes;
    throw new ComitiaError('too_large', `the ${type} ${oid} is over the limit of ${MAX_OBJECT_BYTES} bytes`);
  }

  /** The sizes of objects, found without reading them. An object that does not exist has no entry. */
  async sizes(oids: string[]): Promise<Map<string, number>> {
    const lines = await runGit(this.git(['cat-file', '--batch-check=%(objectname) %(objectsize)']), asLines(oids));
    const fields = lines.map((line) => line.split(' ')).filter(([, size]) => size !== 'missing');
    return new Map(fields.map(([oid = '', size]) => [oid, Number(size)]));
  }

  /** The best common ancestors of two commits. The first is the one that Git would use. */
  mergeBases(one: string, other: string): Promise<string[]> {
    return askGit(this.git(['merge-base', '--all', one, other]));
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

export function requireFile(path: string, mode: string): void {
  const kind = kindOf(mode);
  if (kind === 'folder' || kind === 'submodule') throw pathError('invalid', path, `is a ${kind}, not a file`);
}

export function unrelated(one: string, other: string): ComitiaError {
  const message = `${refToText(one)} and ${refToText(other)} have no history in common`;
  return new ComitiaError('invalid', message, { reason: 'unrelated' });
}

/** Reads `source` to its end, and returns its first `size` bytes. */
export async function startOf(source: AsyncIterable<Buffer>, size: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafe(size);
  let filled = 0;
  for await (const chunk of source) filled += chunk.copy(bytes, filled);
  if (filled < size) throw new Error(`only ${filled} of ${size} bytes have arrived`);
  return bytes;
}

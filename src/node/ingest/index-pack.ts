import { createReadStream } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ComitiaError } from '../../common/errors.js';
import { asLines, failedFsck, type GitCommand, type GitError, isGitRefusal, runGit, streamGit } from '../../git/run.js';
import { knownFsckIds } from './fsck-ids.js';
import type { Quarantine } from './quarantine.js';

type Git = Omit<GitCommand, 'args'>;

const HEADER_BYTES = 12;
/** Enough bytes for the checksum at the end of a pack, in SHA-1 or SHA-256. */
const TAIL_BYTES = 32;
const HAS_DUPLICATE = /appears twice in the pack|duplicate base/;
const IS_OUR_FAULT =
  /Input\/output error|Permission denied|is corrupt\b|cannot read existing object|failed to read object/;

/** `--strict` checks every object, and that everything it refers to is in the pack or in the replica. */
export async function strictOption(fsckIgnore: string[]): Promise<string> {
  return `--strict=${(await knownFsckIds(fsckIgnore)).map((id) => `${id}=ignore`).join(',')}`;
}

export function isPackAtFault(error: unknown): error is GitError {
  return isGitRefusal(error) && (failedFsck(error.exit) || !IS_OUR_FAULT.test(error.exit.stderr));
}

export function badPack(why: string): ComitiaError {
  return new ComitiaError('invalid', `the pack is refused: ${why}`, { reason: 'bad_pack' });
}

/** Returns the number of objects that the pack brought. */
export async function indexPack(
  quarantine: Quarantine,
  git: Git,
  fsckIgnore: string[],
  input: AsyncIterable<Buffer>,
): Promise<number> {
  const index = async (pack: ReceivedPack): Promise<number> => {
    const args = ['index-pack', '--stdin', '--fix-thin', '--show-resolving-progress', await strictOption(fsckIgnore)];
    await runGit({ ...git, args }, pack.read());
    if (pack.objectCount > 0) quarantine.content = 'closed';
    return pack.objectCount;
  };
  try {
    const pack = new ReceivedPack(input);
    return await index(pack).catch(async (error: unknown) => {
      if (!isGitRefusal(error) || !HAS_DUPLICATE.test(error.exit.stderr)) throw error;
      // Some clients put an object into a pack twice. That is harmless, but `--strict` refuses it, so the objects are
      // unpacked and packed again.
      const kept = (await readdir(quarantine.packFolder)).find((name) => name.startsWith('tmp_pack_'));
      if (!kept) throw error;
      await runGit({ ...git, args: ['unpack-objects', '-q'] }, pack.readAgain(join(quarantine.packFolder, kept)));
      const objects = asLines(await quarantine.looseObjects());
      return index(new ReceivedPack(streamGit({ ...git, args: ['pack-objects', '--stdout', '-q'] }, objects)));
    });
  } catch (error) {
    if (!isPackAtFault(error)) throw error;
    const said = error.exit.stderr.match(/(?<=^(error|fatal): ).*/gm)?.slice(0, 5) ?? [error.message];
    throw badPack(said.join('; '));
  }
}

/**
 * Remembers the header and the tail of a pack as it streams by. A failed `index-pack` leaves a copy of the pack on
 * disk, but only the bytes between those two ends can be relied on.
 */
class ReceivedPack {
  #header = Buffer.alloc(0);
  #tail = Buffer.alloc(0);
  #length = 0;

  constructor(readonly input: AsyncIterable<Buffer>) {}

  get objectCount(): number {
    return this.#header.readUInt32BE(8);
  }

  async *read(): AsyncGenerator<Buffer> {
    for await (const chunk of this.input) {
      if (this.#length < HEADER_BYTES) {
        this.#header = Buffer.concat([this.#header, chunk.subarray(0, HEADER_BYTES - this.#length)]);
      }
      this.#tail = Buffer.concat([this.#tail, chunk.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
      this.#length += chunk.length;
      yield chunk;
    }
  }

  async *readAgain(copy: string): AsyncGenerator<Buffer> {
    yield this.#header;
    yield* createReadStream(copy, { start: HEADER_BYTES, end: this.#length - TAIL_BYTES - 1 });
    yield this.#tail;
  }
}

import { ComitiaError } from '../../common/errors.js';
import { sendGathered } from '../../common/streams.js';
import { refToText } from '../../git/ref-name.js';
import { isGitRefusal, runGit, streamGit } from '../../git/run.js';
import type { Exchange, Read, Streams } from '../../rpc/contract.js';
import { LOOK_UP, parseFound } from '../storage/objects.js';
import type { Scratch } from '../storage/scratch.js';
import { snapshotOf } from '../transaction/snapshot.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';

/** The packet with which a client asks for its pack. */
const DONE = '0009done\n';

export interface ReadDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
}

export function resolve(
  deps: ReadDeps,
  request: Read & { revisions: string[] },
  signal: AbortSignal,
): Promise<(string | null)[]> {
  const lookUp = async (gitDir: string): Promise<(string | null)[]> => {
    const found: (string | null)[] = [];
    // Each revision gets its own process, since some bad revisions make Git exit instead of reporting them as missing.
    for (const revision of request.revisions) {
      const lines = await runGit({ args: LOOK_UP, gitDir, signal }, `${revision}\n`).catch((error) => {
        if (isGitRefusal(error)) return [];
        throw error;
      });
      found.push(parseFound(lines[0] ?? '')?.oid ?? null);
    }
    return found;
  };
  // This uses a snapshot, since the replica's own files can show half of a round, or old values during a replay.
  return deps.transactions.read(request, signal, (replica) =>
    deps.scratch.withRepository(snapshotOf(replica), (gitDir) =>
      deps.scratch.jobs.run('read', request.repo, () => lookUp(gitDir), signal),
    ),
  );
}

export function uploadPack(
  deps: ReadDeps,
  request: Streams['uploadPack']['request'],
  { input, send, signal }: Exchange<'uploadPack'>,
): Promise<void> {
  const { options, session } = request;
  const config = [
    // The ref that a client saw may have moved since, or been listed by another replica.
    `uploadpack.allowAnySHA1InWant=${options.allowAnySha1InWant ?? true}`,
    `uploadpack.allowFilter=${options.allowFilter ?? true}`,
    ...(options.hideRefs ?? []).map((rule) => `transfer.hideRefs=${refToText(rule)}`),
  ];
  const serve = (gitDir: string): Promise<void> =>
    deps.scratch.jobs.run(
      'read',
      request.repo,
      (slot) => {
        const args = ['upload-pack', '--strict', ...(session ? [] : ['--stateless-rpc']), gitDir];
        const command = { args, config, env: { GIT_PROTOCOL: options.protocol }, signal };
        const output = streamGit(command, session ? slot.reading(input, endsNegotiation) : input);
        // Git writes a pack in pieces of 8 KB, and a message costs about the same at any size.
        return sendGathered(output, slot.sending(send));
      },
      signal,
    );
  return deps.transactions
    .read(request, signal, (replica) =>
      session ? deps.scratch.withRepository(snapshotOf(replica), serve) : serve(replica.path),
    )
    .catch(asInvalidRequest);
}

function endsNegotiation(chunk: Buffer): boolean {
  return chunk.subarray(-DONE.length).toString('latin1') === DONE;
}

/** Reports Git's refusal as an invalid request. The coordinator passes it on only if no replica can answer. */
export function asInvalidRequest(error: unknown): never {
  throw isGitRefusal(error) ? new ComitiaError('invalid', error.message, { reason: 'git' }) : error;
}

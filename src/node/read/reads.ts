import { ComitiaError } from '../../common/errors.js';
import { sendGathered } from '../../common/streams.js';
import type { ListedRef } from '../../git/advertisement.js';
import { parseRefLines } from '../../git/ref-formats.js';
import { type RefName, refFromText, refToText } from '../../git/ref-name.js';
import { isGitRefusal, runGit, streamGit } from '../../git/run.js';
import type { Exchange, Read, RefQuery, RefSearch, RefSnapshot, Streams } from '../../rpc/contract.js';
import { LOOK_UP, parseFound } from '../storage/objects.js';
import type { Scratch } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';
import { snapshotOf } from '../transaction/snapshot.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';

/** The packet with which a client asks for its pack. */
const DONE = '0009done\n';

export interface ReadDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
}

export function listRefs(
  deps: Pick<ReadDeps, 'transactions'>,
  query: Read & RefQuery,
  signal: AbortSignal,
): Promise<RefSnapshot> {
  return deps.transactions.read(query, signal, async (replica) => {
    const { generation, head } = replica.intactMetadata();
    const refs = replica.refs.list(query.prefixes, query.after, query.limit);
    const withHead = query.withHead && (query.prefixes?.some((prefix) => 'HEAD'.startsWith(prefix)) ?? true);
    return {
      generation,
      head,
      refs: await toListing(replica, refs, withHead && replica.refs.values.get(head), query.peel),
    };
  });
}

export function searchRefs(deps: ReadDeps, search: Read & RefSearch, signal: AbortSignal): Promise<RefSnapshot> {
  return deps.transactions.read(search, signal, (replica) => {
    const { generation } = replica.intactMetadata();
    const { head, refs, ...snapshot } = snapshotOf(replica);
    // Node.js encodes arguments as UTF-8, so a pattern cannot be passed as raw bytes. The ref names are encoded in the
    // same way, so that the patterns still match them.
    const encoded = Array.from(refs, ([ref, oid]): [RefName, string] => [refFromText(ref), oid]);
    const args = [
      'for-each-ref',
      '--format=%(objectname) %(refname)',
      `--sort=${search.descending ? '-' : ''}${search.sort ?? 'refname'}`,
      ...(search.pointsAt ?? []).map((oid) => `--points-at=${oid}`),
      '--',
      ...search.patterns,
    ];
    return deps.scratch.withRepository({ ...snapshot, refs: encoded }, async (gitDir) => {
      const lines = await deps.scratch.jobs
        .run('read', search.repo, () => runGit({ args, gitDir, signal }), signal)
        .catch(asInvalidRequest);
      const found = Array.from(parseRefLines(lines), ([ref, oid]): [RefName, string] => [refToText(ref), oid]);
      return {
        generation,
        head,
        refs: await toListing(replica, found, search.withHead && refs.get(head), search.peel),
      };
    });
  });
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

function toListing(
  replica: Replica,
  refs: [RefName, string][],
  headOid: string | false | undefined,
  peel: boolean | undefined,
): ListedRef[] | Promise<ListedRef[]> {
  if (headOid) refs.unshift(['HEAD', headOid]);
  return peel ? replica.objects.peel(refs, replica.refs.values.size) : refs;
}

/** Reports Git's refusal as an invalid request. The coordinator passes it on only if no replica can answer. */
function asInvalidRequest(error: unknown): never {
  throw isGitRefusal(error) ? new ComitiaError('invalid', error.message, { reason: 'git' }) : error;
}

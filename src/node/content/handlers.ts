import type { ContentCalls, ContentStreams } from '../../rpc/content.js';
import type { CallHandlers, Read, StreamHandlers } from '../../rpc/contract.js';
import { blame } from './blame.js';
import { sendBundle } from './bundle.js';
import { sendBytes } from './bytes.js';
import { buildCommits } from './commits.js';
import { listDiff } from './diff.js';
import { grep } from './grep.js';
import { lendCommit } from './lending.js';
import { compareCommits, listHistory, listTree } from './listings.js';
import { buildMerge } from './merge/build.js';
import { uploadArchive } from './remote-archive.js';
import { findCommits } from './revisions.js';
import { asRefusal, type View } from './view.js';
import { type ContentDeps, withView } from './with-view.js';

export function contentCalls(deps: ContentDeps): Pick<CallHandlers, keyof ContentCalls> {
  const handler =
    <Request extends Read, Answer>(answer: (view: View, request: Request) => Promise<Answer>) =>
    (request: Request, signal: AbortSignal) =>
      withView(deps, request, signal, (view) => answer(view, request)).catch(asRefusal);
  return {
    tree: handler(listTree),
    history: handler(listHistory),
    diff: handler(listDiff),
    compare: handler(compareCommits),
    grep: handler(grep),
    blame: handler(blame),
    findCommits: handler(({ replica, signal }, { revisions }) => findCommits(replica, revisions, signal)),
  };
}

export function contentStreams(deps: ContentDeps): Pick<StreamHandlers, keyof ContentStreams> {
  return {
    bytes: (request, { send, signal }) =>
      withView(deps, request, signal, (view, slot) => sendBytes(view, deps.scratch, request, slot.sending(send))).catch(
        (error: unknown) => send(asRefusal(error)),
      ),
    bundle: (request, { send, signal }) =>
      withView(deps, request, signal, (view, slot) => sendBundle(view, request.have, slot.sending(send))),
    uploadArchive: (request, exchange) => uploadArchive(deps, request, exchange),
    lend: (request, exchange) =>
      withView(deps, request, exchange.signal, (view, slot) => lendCommit(view, slot, request.rev, exchange), {
        kind: 'lend',
      }).catch((error: unknown) => exchange.send(asRefusal(error))),
    build(request, exchange) {
      const { branch, state } = request;
      const { signal, send } = exchange;
      if ('commits' in request)
        return withView(deps, request, signal, (view) => buildCommits(view, branch, request.commits, exchange), {
          kind: 'write',
        });
      const { merge } = request;
      const read = { ...request, from: merge.from, lender: merge.lender };
      return withView(deps, read, signal, (view) => buildMerge(view, branch, merge, exchange), {
        kind: 'write',
        addsObjects: true,
      }).catch((error: unknown) => send({ generation: state.generation, steps: [asRefusal(error)], hasPack: false }));
    },
  };
}

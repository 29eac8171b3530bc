import type { ContentCalls, ContentStreams } from '../../rpc/content.js';
import type { CallHandlers, StreamHandlers } from '../../rpc/contract.js';
import { sendBundle } from './bundle.js';
import { sendBytes } from './bytes.js';
import { buildCommits } from './commits.js';
import { listDiff } from './diff.js';
import { listHistory, listTree } from './listings.js';
import { buildMerge } from './merge.js';
import { uploadArchive } from './remote-archive.js';
import { asRefusal, type ContentDeps, withView } from './view.js';

export function contentCalls(deps: ContentDeps): Pick<CallHandlers, keyof ContentCalls> {
  return {
    tree: (request, signal) => withView(deps, request, signal, (view) => listTree(view, request).catch(asRefusal)),
    history: (request, signal) =>
      withView(deps, request, signal, (view) => listHistory(view, request).catch(asRefusal)),
    diff: (request, signal) => withView(deps, request, signal, (view) => listDiff(view, request).catch(asRefusal)),
  };
}

export function contentStreams(deps: ContentDeps): Pick<StreamHandlers, keyof ContentStreams> {
  return {
    bytes: (request, { send, signal }) =>
      withView(deps, request, signal, (view, slot) =>
        sendBytes(view, deps.scratch, request, slot.sending(send)).catch((error: unknown) => send(asRefusal(error))),
      ),
    bundle: (request, { send, signal }) =>
      withView(deps, request, signal, (view, slot) => sendBundle(view, request.have, slot.sending(send))),
    uploadArchive: (request, exchange) => uploadArchive(deps, request, exchange),
    build: (request, exchange) =>
      withView(
        deps,
        request,
        exchange.signal,
        (view) =>
          'merge' in request
            ? buildMerge(view, deps.scratch, request.branch, request.merge, exchange)
            : buildCommits(view, request.branch, request.commits, exchange),
        'write',
      ),
  };
}

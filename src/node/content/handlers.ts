import type { ContentCalls, ContentStreams } from '../../rpc/content.js';
import type { CallHandlers, StreamHandlers } from '../../rpc/contract.js';
import type { Services } from '../services.js';
import { sendBundle } from './bundle.js';
import { sendBytes } from './bytes.js';
import { buildCommits } from './commits.js';
import { listDiff } from './diff.js';
import { listHistory, listTree } from './listings.js';
import { buildMerge } from './merge.js';
import { uploadArchive } from './remote-archive.js';
import { asRefusal, viewing } from './view.js';

export function contentCalls(node: Services): Pick<CallHandlers, keyof ContentCalls> {
  return {
    tree: (request, signal) => viewing(node, request, signal, (view) => listTree(view, request).catch(asRefusal)),
    history: (request, signal) => viewing(node, request, signal, (view) => listHistory(view, request).catch(asRefusal)),
    diff: (request, signal) => viewing(node, request, signal, (view) => listDiff(view, request).catch(asRefusal)),
  };
}

export function contentStreams(node: Services): Pick<StreamHandlers, keyof ContentStreams> {
  return {
    bytes: (request, { send, signal }) =>
      viewing(node, request, signal, (view) =>
        sendBytes(view, node.scratch, request, send).catch((error: unknown) => send(asRefusal(error))),
      ),
    bundle: (request, { send, signal }) =>
      viewing(node, request, signal, (view) => sendBundle(view, request.have, send)),
    uploadArchive: (request, exchange) => uploadArchive(node, request, exchange),
    build: (request, exchange) =>
      viewing(node, request, exchange.signal, (view) =>
        'merge' in request
          ? buildMerge(view, node.scratch, request.branch, request.merge, exchange)
          : buildCommits(view, request.branch, request.commits, exchange),
      ),
  };
}

/** Speaks Git's push protocol with a client, over any transport. */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { Spool } from '../coordinator/objects/spool.js';
import { isZeroOid } from '../git/object-id.js';
import { untilPackEnds } from '../git/pack.js';
import { asBytes, PacketReader, toBytes } from '../git/pkt-line.js';
import { advertisePush, PushRequest } from '../git/receive-pack.js';
import type { RepositoryRecord } from '../store/store.js';
import { type ApplyPushDeps, applyPush, findAgain, type Push } from './apply-push.js';
import { askedAs, findOrFree, findRepository, lookUpRepository, plannedFor } from './names.js';
import { packLimitFor } from './pack-limit.js';
import { refPages, withoutHidden } from './ref-pages.js';
import type { RefsDeps } from './refs.js';
import { planRepository } from './repositories.js';

export interface PushDeps extends ApplyPushDeps, RefsDeps {}

export interface PushClient {
  input: AsyncIterable<Buffer>;
  send(bytes: Buffer): void;
  /**
   * Whether the client reads while it sends, as over SSH. Any other client is sent nothing until it has finished
   * sending.
   */
  duplex: boolean;
  /** Waits while the client runs its `pre-push` hook or builds its pack. This time does not count as idle. */
  awaitClient?(arrival: Promise<unknown>): Promise<void>;
}

export interface PushSession extends Omit<PushClient, 'duplex'> {
  /** Like `send`, but it waits while the client is not keeping up. */
  sendPaced(bytes: Buffer): Promise<void>;
}

const KEEP_ALIVE_MS = 5000;

/**
 * Yields the ref advertisement for a push, after `preamble`. It throws without a quorum or a writable store, so that
 * the client fails before it uploads.
 */
export async function* advertiseForPush(deps: PushDeps, push: Push, preamble?: string): AsyncGenerator<Buffer> {
  const record = await findTarget(deps, push);
  await deps.store.requireWrites();
  const pages = record ? withoutHidden(refPages(deps, record, {}, push.signal), push.hideRefs) : [];
  let isFirst = true;
  for await (const bytes of asBytes(advertisePush(pages, record?.objectFormat), preamble)) {
    if (isFirst) await deps.cluster.requireQuorum(record?.replicas ?? deps.cluster.place());
    isFirst = false;
    yield bytes;
  }
}

/**
 * Reads the commands and the pack, and sends the report. It throws if the push ends without a report; by then the
 * client has been sent the reason, if it has a side band and its request was well-formed. If the report refuses every
 * ref because the cluster could not take the write, that error is returned.
 */
export async function receivePush(deps: PushDeps, push: Push, client: PushClient): Promise<ComitiaError | undefined> {
  const { limits } = deps;
  const request = new PushRequest();
  const reader = new PacketReader(client.input);
  let spool: Spool | undefined;
  let keepAlive: NodeJS.Timeout | undefined;
  let ended = false;
  const send = (packets: string): void => {
    if (packets !== '' && !ended) client.send(toBytes(packets));
  };
  const isListening = (): boolean => client.duplex || !spool || spool.hasEnded;
  const sendIfListening = (packets: string): void => send(isListening() ? packets : '');
  // Notices go out with the final report, because that is when every client is reading.
  const notices = push.notice ? [push.notice] : [];
  // Output that the client was not yet listening for.
  const held: string[] = [];
  const conclude = (packets: string): void =>
    send([...held, ...notices.map((line) => request.notice(line)), packets].join(''));
  const messages = {
    progress: (text: string): void => sendIfListening(request.progress(text)),
    notice: (line: string): void => void notices.push(line),
    hookOutput(bytes: Buffer): void {
      held.push(request.hookOutput(bytes));
      if (isListening()) send(held.splice(0).join(''));
    },
  };

  try {
    const found = await findTarget(deps, push);
    // What has been read is up to date only for a push that is there in full without any waiting.
    let hasWaited = client.awaitClient !== undefined;
    void nextTurn().then(() => {
      hasWaited = true;
    });
    await client.awaitClient?.(reader.hasMore());
    await request.read(reader, limits);
    if (request.commands.length === 0) return;
    const maxBytes = Math.min(limits.packBytes, push.maxPackBytes ?? limits.packBytes);
    const tooLarge = maxBytes === push.maxPackBytes ? overMaxInputSize(maxBytes) : undefined;
    if (request.commands.some((command) => !isZeroOid(command.new))) {
      await client.awaitClient?.(reader.hasMore());
      const target = found ?? plannedFor(push.repo) ?? planRepository(deps, { name: askedAs(push.repo) });
      const limit = await packLimitFor(deps, target, { maxBytes, refusal: tooLarge });
      // Not every duplex client ends its input after the pack.
      const pack = client.duplex ? untilPackEnds(reader.rest(), request.format) : reader.rest();
      spool = new Spool(pack, limit.maxBytes, client.duplex ? limits.idleMs / 2 : undefined, limit.refusal);
    }
    // Keep-alives begin only after the pack, so that a client that stalls in the middle of its pack still times out.
    const isWaitingForUs = (): boolean => !spool || spool.hasEnded;
    keepAlive = setInterval(
      () => send(isWaitingForUs() ? request.keepAlive() : ''),
      Math.min(KEEP_ALIVE_MS, limits.idleMs / 3),
    );

    let report: string;
    let failure: ComitiaError | undefined;
    try {
      await spool?.whole();
      let record = found;
      if (found && hasWaited) record = await findAgain(deps, push, found);
      // The upload of LFS objects may have created the repository while the session was open.
      if (!found && client.awaitClient) record = await lookUpRepository(deps, askedAs(push.repo));
      report = await request.report(await applyPush(deps, push, record, request, spool, messages));
    } catch (error) {
      // A report says that each ref was not applied, so it is sent only for errors that guarantee this.
      if (!(error instanceof ComitiaError) || error.code === 'outcome_unknown' || error.code === 'too_large')
        throw error;
      const badPack = error.details.reason === 'bad_pack';
      report = await request.report(
        request.commands.map(() => (badPack ? 'unpacker error' : error.message)),
        badPack ? error.message : undefined,
      );
      if (error === tooLarge) notices.push(`fatal: ${error.message}`);
      if (!request.wantsReport) throw error;
      if (error.code !== 'invalid') failure = error;
    }
    if (!client.duplex) await spool?.filled.catch(ignore);
    conclude(report);
    return failure;
  } catch (caught) {
    const error = ComitiaError.from(caught);
    const prefix = error.code === 'outcome_unknown' ? 'the outcome is unknown, so push again: ' : '';
    if (request.hasSideband && error.code !== 'invalid') conclude(request.fatal(prefix + error.message));
    throw error;
  } finally {
    ended = true;
    clearInterval(keepAlive);
    spool?.refCount.release();
  }
}

/**
 * Serves a whole connection, as over SSH. It throws if the SSH command should fail, which a refused ref does not cause.
 */
export async function servePushSession(deps: PushDeps, push: Push, client: PushSession): Promise<void> {
  for await (const bytes of advertiseForPush(deps, push)) await client.sendPaced(bytes);
  const failure = await receivePush(deps, push, { ...client, duplex: true });
  if (failure) throw failure;
}

/** Git reports this limit as an unpack error, and Gitaly's clients look for Git's wording in the message. */
function overMaxInputSize(maxBytes: number): ComitiaError {
  const message = `pack exceeds maximum allowed size of ${maxBytes} bytes (receive.maxInputSize)`;
  return new ComitiaError('invalid', message, { reason: 'bad_pack' });
}

function findTarget(deps: PushDeps, { repo, mayCreate }: Push): Promise<RepositoryRecord | undefined> {
  return (mayCreate ? findOrFree : findRepository)(deps, repo);
}

/** A push's conversation with its client, for any transport. */

import { authorize } from '../access/authorize.js';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { Spool } from '../coordinator/objects/spool.js';
import { isZeroOid } from '../git/object-id.js';
import { PacketReader, toBytes } from '../git/pkt-line.js';
import { advertisePush, PushRequest } from '../git/receive-pack.js';
import { isHidden } from '../git/ref-name.js';
import type { RepositoryRecord } from '../store/store.js';
import { type ApplyPushDeps, applyPush, type Push } from './apply-push.js';
import { askedAs, findOrFree, findRepository } from './names.js';
import { type RefsDeps, snapshotRefs } from './refs.js';

export interface PushDeps extends ApplyPushDeps, RefsDeps {}

export interface PushClient {
  input: AsyncIterable<Buffer>;
  send(bytes: Buffer): void;
  /** Whether the client listens while it sends, as over SSH. One that does not is sent nothing until it is done. */
  duplex: boolean;
  /** Waits for a client that works by itself, in its `pre-push` hook or on its pack. That is not idleness. */
  awaitClient?(arrival: Promise<unknown>): Promise<void>;
}

const KEEP_ALIVE_MS = 5000;
/** Not every duplex client ends its input after the pack. After this wait, only Git can tell where the pack ends. */
const END_OF_INPUT_MS = 50;

/** Without a quorum this refuses, so that the client learns it before it uploads anything. */
export async function advertiseForPush(deps: PushDeps, push: Push): Promise<Buffer> {
  const { cluster } = deps;
  const record = await findTarget(deps, push);
  const snapshot = record && (await snapshotRefs(deps, record, {}, push.signal));
  await cluster.requireQuorum(record?.replicas ?? cluster.place());
  const refs = snapshot?.refs.filter(([ref]) => !isHidden(ref, push.hideRefs)) ?? [];
  return toBytes(advertisePush(refs, record?.objectFormat));
}

/**
 * Reads the commands and the pack, and sends the report. It throws if the push ends without a report; where the
 * client has a side band and the request was well-formed, it has been sent the reason by then.
 * If the report refuses every ref because the cluster could not take the write, it returns that error.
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
  const chat = (packets: string): void => send(isListening() ? packets : '');
  // They go out with the last word, which is when every client listens.
  const notices = push.notice ? [push.notice] : [];
  const conclude = (packets: string): void => send(notices.map((line) => request.notice(line)).join('') + packets);
  const messages = {
    progress: (text: string): void => chat(request.progress(text)),
    notice: (line: string): void => void notices.push(line),
  };

  try {
    const found = await findTarget(deps, push);
    await client.awaitClient?.(reader.hasMore());
    await request.read(reader, limits);
    if (request.commands.length === 0) return;
    const maxBytes = Math.min(limits.packBytes, push.maxPackBytes ?? limits.packBytes);
    const tooLarge = maxBytes === push.maxPackBytes ? overMaxInputSize(maxBytes) : undefined;
    if (request.commands.some((command) => !isZeroOid(command.new))) {
      await client.awaitClient?.(reader.hasMore());
      spool = new Spool(reader.rest(), maxBytes, client.duplex ? END_OF_INPUT_MS : undefined, tooLarge);
    }
    // A client that has stalled in the middle of its pack must still time out.
    const isWaitingForUs = (): boolean => !spool || spool.hasEnded;
    keepAlive = setInterval(
      () => send(isWaitingForUs() ? request.keepAlive() : ''),
      Math.min(KEEP_ALIVE_MS, limits.idleMs / 3),
    );

    let report: string;
    let failure: ComitiaError | undefined;
    try {
      const record = found && client.awaitClient ? await findAgain(deps, push, found) : found;
      report = request.report(await applyPush(deps, push, record, request, spool, messages));
    } catch (error) {
      // A report says of each ref that it was not applied, so it is only for errors that mean that.
      if (!(error instanceof ComitiaError) || error.code === 'outcome_unknown' || error.code === 'too_large')
        throw error;
      const badPack = error.details.reason === 'bad_pack';
      report = request.report(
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
    const prefix = error.code === 'outcome_unknown' ? 'the outcome is unknown, so fetch to see it: ' : '';
    if (request.hasSideband && error.code !== 'invalid') conclude(request.fatal(prefix + error.message));
    throw error;
  } finally {
    ended = true;
    clearInterval(keepAlive);
    spool?.refCount.release();
  }
}

/** Serves a whole connection, as over SSH. It throws if the command should fail; a refused ref is no such case. */
export async function servePushSession(deps: PushDeps, push: Push, client: Omit<PushClient, 'duplex'>): Promise<void> {
  client.send(await advertiseForPush(deps, push));
  const failure = await receivePush(deps, push, { ...client, duplex: true });
  if (failure) throw failure;
}

/** Git reports this as a pack that it could not take, and callers look for its words. */
function overMaxInputSize(maxBytes: number): ComitiaError {
  const message = `pack exceeds maximum allowed size of ${maxBytes} bytes (receive.maxInputSize)`;
  return new ComitiaError('invalid', message, { reason: 'bad_pack' });
}

function findTarget(deps: PushDeps, { repo, mayCreate }: Push): Promise<RepositoryRecord | undefined> {
  return (mayCreate ? findOrFree : findRepository)(deps, repo);
}

/** While the client worked, the repository may have moved to other nodes, or been renamed out of the grant. */
async function findAgain(deps: PushDeps, push: Push, { id }: RepositoryRecord): Promise<RepositoryRecord> {
  const asked = askedAs(push.repo);
  const record = await findRepository(deps, { asked, record: await deps.store.byId(id) });
  authorize(push.grant, 'write', { asked, id, name: record.name });
  return record;
}

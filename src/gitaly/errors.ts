import { Metadata, type StatusObject, status } from '@grpc/grpc-js';
import type { ReasonName } from '../common/error-reasons.js';
import { ComitiaError, type ErrorCode } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { Slices } from '../common/slices.js';
import { type RefName, refNameError } from '../git/ref-name.js';
import { encodeMessage } from './protos.js';

const STATUS: Record<ErrorCode, status> = {
  invalid: status.INVALID_ARGUMENT,
  unauthenticated: status.UNAUTHENTICATED,
  forbidden: status.PERMISSION_DENIED,
  protected: status.PERMISSION_DENIED,
  quota_exceeded: status.PERMISSION_DENIED,
  not_found: status.NOT_FOUND,
  conflict: status.FAILED_PRECONDITION,
  exists: status.ALREADY_EXISTS,
  merge_conflict: status.FAILED_PRECONDITION,
  log_gap: status.OUT_OF_RANGE,
  feed_gap: status.OUT_OF_RANGE,
  too_large: status.RESOURCE_EXHAUSTED,
  idempotency_mismatch: status.INVALID_ARGUMENT,
  overloaded: status.RESOURCE_EXHAUSTED,
  internal: status.INTERNAL,
  no_quorum: status.UNAVAILABLE,
  unavailable: status.UNAVAILABLE,
  outcome_unknown: status.UNKNOWN,
};

const STATUS_BY_REASON: Partial<Record<ReasonName, status>> = {
  ref_name: status.INVALID_ARGUMENT,
  idle: status.DEADLINE_EXCEEDED,
};

/** Many clients drop a call whose trailers pass 8 KiB, and these bytes grow when they are encoded. */
const MAX_MESSAGE_BYTES = 1024;
const MAX_DETAIL_BYTES = 2048;

/** An error for which Gitaly's method has a specific status, or a detail message from errors.proto. */
export class GitalyError extends Error {
  constructor(
    readonly code: status,
    message: string,
    readonly detail?: { type: string; value: object },
  ) {
    super(message);
  }
}

export function toStatus(error: unknown): StatusObject {
  const { code, message, detail } = error instanceof GitalyError ? error : translate(ComitiaError.from(error));
  const details = Buffer.from(message).toString('utf8', 0, MAX_MESSAGE_BYTES);
  const metadata = new Metadata();
  if (detail) {
    const any = { type_url: `type.googleapis.com/${detail.type}`, value: encodeMessage(detail.type, detail.value) };
    const encoded = encodeMessage('google.rpc.Status', { code, message: details, details: [any] });
    metadata.set('grpc-status-details-bin', encoded);
  }
  return { code, details, metadata };
}

function translate({ code, message, details }: ComitiaError): GitalyError {
  return new GitalyError((details.reason && STATUS_BY_REASON[details.reason]) ?? STATUS[code], message);
}

/** Throws if any ref name is invalid. The error's detail has this `type`, and lists as many invalid names as fit. */
export async function refuseBadNames(type: string, names: RefName[], limits: Limits): Promise<void> {
  const bad: RefName[] = [];
  await new Slices().forEach(names, (name) => refNameError(name, limits) && bad.push(name));
  const error = bad[0] === undefined ? undefined : refNameError(bad[0], limits);
  if (!error) return;
  const refs: Buffer[] = [];
  let room = MAX_DETAIL_BYTES;
  for (const name of bad) {
    if (refs.length > 0 && name.length + 3 > room) break;
    refs.push(Buffer.from(name.slice(0, room), 'latin1'));
    room -= name.length + 3;
  }
  throw new GitalyError(status.INVALID_ARGUMENT, error.message, { type, value: { invalid_format: { refs } } });
}

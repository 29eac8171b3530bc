import { ComitiaError } from '../../common/errors.js';
import { isZeroOid } from '../../git/object-id.js';
import { type RefName, refField, refToText } from '../../git/ref-name.js';

/** Throws the same error as a vote would if the branch is not at the expected commit. */
export function checkParent(branch: RefName, actual: string, expected: string | undefined): void {
  if (expected === undefined || expected === actual) return;
  const is = isZeroOid(actual) ? 'does not exist' : `is at ${actual}`;
  const should = isZeroOid(expected) ? 'not to exist' : `to be at ${expected}`;
  const details = { reason: 'stale', ...refField(branch), expected, actual } as const;
  throw new ComitiaError('conflict', `${refToText(branch)} ${is}, but was expected ${should}`, details);
}

export function noSuchBranch(branch: RefName, hint = ''): ComitiaError {
  const details = { reason: 'branch', ...refField(branch) } as const;
  return new ComitiaError('not_found', `there is no branch ${refToText(branch)}${hint}`, details);
}

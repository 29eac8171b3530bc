/** Errors that several parts of the coordinator answer with. */

import { ComitiaError } from '../common/errors.js';

export function noSuchRepository(name: string): ComitiaError {
  return new ComitiaError('not_found', `there is no repository ${name}`, { reason: 'repository' });
}

export function nameTaken(name: string): ComitiaError {
  return new ComitiaError('exists', `a repository named ${name} exists already`);
}

export function notDeleted({ name }: { name: string }): ComitiaError {
  return new ComitiaError('conflict', `the repository ${name} is not deleted`);
}

export function contested(): ComitiaError {
  return new ComitiaError('unavailable', 'other coordinators keep taking the repository over');
}

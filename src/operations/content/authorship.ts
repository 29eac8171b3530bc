/** Checks the message and the people of a new commit or tag. */

import type { Signature } from '../../api/content.js';
import { ComitiaError } from '../../common/errors.js';
import type { Authorship, Signer } from '../../git/commit-format.js';

const MAX_MESSAGE_BYTES = 2 ** 20;
const MAX_PERSON_BYTES = 1024;

export function checkAuthorship(
  message: string,
  { author, committer }: { author: Signature; committer?: Signature },
  role = 'author',
): Authorship {
  checkText('the message', message, MAX_MESSAGE_BYTES, /\0/, 'a NUL');
  const time = Math.floor(Date.now() / 1000);
  return { message, author: signerOf(role, author), committer: committer && signerOf('committer', committer), time };
}

/** The route has checked that `date` is an ISO 8601 time with an offset. */
function signerOf(role: string, { date, ...person }: Signature): Signer {
  const [name, email] = [person.name.trim(), person.email.trim()];
  for (const [field, text] of Object.entries({ name, email }))
    checkText(`the ${role}'s ${field}`, text, MAX_PERSON_BYTES, /[<>\p{Cc}]/u, '<, > or a control character');
  if (date === undefined) return { name, email };
  const seconds = Math.floor(Date.parse(date) / 1000);
  if (!(seconds >= 0)) throw new ComitiaError('invalid', `the ${role}'s date is before 1970`);
  return { name, email, when: `${seconds} ${date.endsWith('Z') ? '+0000' : date.slice(-6).replace(':', '')}` };
}

function checkText(what: string, text: string, maxBytes: number, forbidden: RegExp, named: string): void {
  if (Buffer.byteLength(text) > maxBytes)
    throw new ComitiaError('too_large', `${what} is over the limit of ${maxBytes} bytes`);
  if (text.trim() === '') throw new ComitiaError('invalid', `${what} is empty`);
  if (forbidden.test(text)) throw new ComitiaError('invalid', `${what} may not hold ${named}`);
}

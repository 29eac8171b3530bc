/** Commits and tags as bytes. */

import { TextDecoder } from 'node:util';
import type { CommitView, Person, Signature } from '../api/content.js';

/** `when` is in Git's form: seconds since 1970, a blank, and an offset such as `+0100`. */
export type Signer = Person & { when?: string };

export interface Authorship {
  message: string;
  author: Signer;
  committer?: Signer;
  /** The date of a signer that has none, in seconds since 1970. */
  time: number;
}

function formatSigner({ name, email, when }: Signer, time: number): string {
  return `${name} <${email}> ${when ?? `${time} +0000`}`;
}

/** Without a committer, the author commits. An author's own date says only when the change was written. */
function committerOf({
  author,
  committer = { ...author, when: undefined },
  time,
}: Omit<Authorship, 'message'>): string {
  return `committer ${formatSigner(committer, time)}`;
}

function formatObject(headers: string[], message: string): Buffer {
  return Buffer.from(`${headers.join('\n')}\n\n${message}${message.endsWith('\n') ? '' : '\n'}`);
}

export function formatCommit(tree: string, parents: string[], authorship: Authorship): Buffer {
  const { author, time, message } = authorship;
  const links = [`tree ${tree}`, ...parents.map((oid) => `parent ${oid}`)];
  return formatObject([...links, `author ${formatSigner(author, time)}`, committerOf(authorship)], message);
}

/** A copy of a commit on another parent. It keeps the author, and by default the message, but no signature. */
export function formatReplayed(
  original: Buffer,
  tree: string,
  parent: string,
  { message, ...authorship }: Omit<Authorship, 'message'> & { message?: string },
): Buffer {
  const { values, decoder, body } = split(original);
  const inUtf8 = (bytes: Buffer): Buffer => (decoder.encoding === 'utf-8' ? bytes : Buffer.from(decoder.decode(bytes)));
  return Buffer.concat([
    Buffer.from(`tree ${tree}\nparent ${parent}\nauthor `),
    inUtf8(Buffer.from(values('author')[0] ?? '', 'latin1')),
    ...(message === undefined
      ? [Buffer.from(`\n${committerOf(authorship)}\n\n`), inUtf8(body)]
      : [formatObject(['', committerOf(authorship)], message)]),
  ]);
}

export function formatTag(commit: string, name: string, { author, time, message }: Authorship): Buffer {
  return formatObject(
    [`object ${commit}`, 'type commit', `tag ${name}`, `tagger ${formatSigner(author, time)}`],
    message,
  );
}

function split(commit: Buffer) {
  const end = commit.includes('\n\n') ? commit.indexOf('\n\n') : commit.length;
  const lines = commit.toString('latin1', 0, end).split('\n');
  const values = (key: string): string[] =>
    lines.filter((line) => line.startsWith(`${key} `)).map((line) => line.slice(key.length + 1));
  return { values, decoder: decoderFor(values('encoding')[0]), body: commit.subarray(end + 2) };
}

export function parseCommit(oid: string, commit: Buffer): CommitView {
  const { values, decoder, body } = split(commit);
  const signature = (key: string): Signature =>
    parseSignature(decoder.decode(Buffer.from(values(key)[0] ?? '', 'latin1')));
  return {
    oid,
    tree: values('tree')[0] ?? '',
    parents: values('parent'),
    author: signature('author'),
    committer: signature('committer'),
    message: decoder.decode(body),
  };
}

export function summaryOf({ message }: CommitView): string {
  return message.trimStart().split('\n', 1)[0] ?? '';
}

function decoderFor(encoding = 'utf-8'): TextDecoder {
  try {
    return new TextDecoder(encoding, { ignoreBOM: true });
  } catch {
    return decoderFor();
  }
}

function parseSignature(line: string): Signature {
  const [, name = line, email = '', seconds] = /^([^<]*)<([^>]*)> *(\d+)?/.exec(line) ?? [];
  return { name: name.trim(), email, date: new Date(Number(seconds) * 1000).toJSON() ?? undefined };
}

/** The parts of Git's fetch protocol that concern refs. Git itself negotiates, and makes the pack. */

import { ComitiaError } from '../common/errors.js';
import { AGENT, advertiseRefs, type ListingPages, pageEncoder } from './advertisement.js';
import type { ObjectFormat } from './object-id.js';
import { Band, DELIMITER, FLUSH, malformed, messageLine, PacketReader, packet, sideband, toBytes } from './pkt-line.js';

const CHUNK_BYTES = 64 * 1024;

export interface FetchOptions {
  /** The `Git-Protocol` header, or `GIT_PROTOCOL`. */
  protocol?: string;
  hideRefs?: string[];
  /** This option and the next are on unless they are set to false. */
  allowFilter?: boolean;
  allowAnySha1InWant?: boolean;
}

export interface V2Request {
  command: string;
  /** Only `ls-refs` keeps its arguments here. A fetch has one for each ref that it wants, and they are Git's to read. */
  args: string[];
  /** The whole request as packets, to be passed on to Git. */
  packets: Buffer[];
}

export function wantsV2({ protocol = '' }: FetchOptions): boolean {
  return protocol.split(':').includes('version=2');
}

export function advertiseV0(pages: ListingPages, format: ObjectFormat, options: FetchOptions): AsyncGenerator<string> {
  return advertiseRefs(pages, format, (first) => [
    'multi_ack multi_ack_detailed no-done thin-pack side-band side-band-64k ofs-delta no-progress include-tag',
    'shallow deepen-since deepen-not deepen-relative',
    ...(options.allowAnySha1InWant === false ? [] : ['allow-tip-sha1-in-want allow-reachable-sha1-in-want']),
    ...(options.allowFilter === false ? [] : ['filter']),
    ...(first?.refs[0]?.[0] === 'HEAD' ? [`symref=HEAD:${first.head}`] : []),
    `object-format=${format}`,
  ]);
}

export function advertiseV2(format: ObjectFormat, options: FetchOptions): string {
  const fetch = `fetch=shallow wait-for-done${options.allowFilter === false ? '' : ' filter'}`;
  const lines = ['version 2', AGENT, 'ls-refs=unborn', fetch, 'server-option', `object-format=${format}`];
  return lines.map((line) => packet(`${line}\n`)).join('') + FLUSH;
}

/** Broken framing is refused here, so that it is not sent to each replica in turn. */
export async function readV0Request(body: AsyncIterable<Buffer>): Promise<{ command?: undefined; packets: Buffer[] }> {
  const packets: Buffer[] = [];
  async function* kept(): AsyncGenerator<Buffer> {
    for await (const chunk of body) {
      packets.push(chunk);
      yield chunk;
    }
  }
  const reader = new PacketReader(kept());
  while ((await reader.next()).kind !== 'end');
  return { packets };
}

/** Yields a session's next request as bytes, up to its flush packet. It leaves checking it to `readV2Request`. */
export async function* nextV2Request(reader: PacketReader): AsyncGenerator<Buffer> {
  let text = '';
  for (let next = await reader.next(); next.kind !== 'end'; next = await reader.next()) {
    if (next.kind === 'flush') return yield toBytes(text + FLUSH);
    text += next.kind === 'line' ? packet(`${next.line}\n`) : DELIMITER;
    if (text.length < CHUNK_BYTES) continue;
    yield toBytes(text);
    text = '';
  }
  yield toBytes(text);
}

/** Returns undefined when the client has no more requests. */
export async function readV2Request(reader: PacketReader, maxBytes: number): Promise<V2Request | undefined> {
  const request: V2Request = { command: '', args: [], packets: [] };
  let inArgs = false;
  let size = 0;
  let text = '';
  const add = (packets: string, isLast = false): void => {
    size += packets.length;
    text += packets;
    if (text.length < CHUNK_BYTES && !isLast) return;
    request.packets.push(toBytes(text));
    text = '';
  };
  for (;;) {
    const next = await reader.next();
    if (next.kind === 'line') {
      if (inArgs && request.command === 'ls-refs') request.args.push(next.line);
      if (!inArgs && next.line.startsWith('command=')) request.command = next.line.slice('command='.length);
      add(packet(`${next.line}\n`));
      if (size > maxBytes) throw requestTooLarge(maxBytes);
    } else if (next.kind === 'delimiter' && !inArgs) {
      inArgs = true;
      add(DELIMITER);
    } else if (size === 0) {
      return undefined;
    } else if (next.kind !== 'flush') {
      throw malformed('it does not end with a flush packet');
    } else if (request.command !== 'ls-refs' && request.command !== 'fetch') {
      throw malformed(`${JSON.stringify(request.command.slice(0, 100))} is not a command`);
    } else {
      add(FLUSH, true);
      return request;
    }
  }
}

export function requestTooLarge(maxBytes: number): ComitiaError {
  return new ComitiaError('too_large', `the request is over the limit of ${maxBytes} bytes (--max-body-size)`);
}

/**
 * Puts a line for the user into the answer to a fetch, where its side band begins. An answer without a side band, such
 * as a ref listing, has no place for one and passes unchanged.
 */
export async function* withNotice(answer: AsyncIterable<Buffer>, notice: string): AsyncGenerator<Buffer> {
  // `held` always begins at the start of a packet. Its length and first byte show whether it is in a side band.
  let held: Buffer = Buffer.alloc(0);
  let isSearching = true;
  for await (const chunk of answer) {
    if (!isSearching) {
      yield chunk;
      continue;
    }
    held = Buffer.concat([held, chunk]);
    let start = 0;
    while (isSearching && start + 4 < held.length) {
      const length = Number(`0x${held.toString('latin1', start, start + 4)}`);
      const isBand = length > 4 && (held[start + 4] as number) <= Band.fatal;
      // Without a side band, the pack follows the packets as it is.
      if (isBand || Number.isNaN(length)) isSearching = false;
      else if (start + length > held.length) break;
      else start += Math.max(length, 4);
      if (!isBand) continue;
      const line = toBytes(sideband(Band.progress, messageLine(notice)));
      held = Buffer.concat([held.subarray(0, start), line, held.subarray(start)]);
    }
    const passed = isSearching ? start : held.length;
    if (passed > 0) yield held.subarray(0, passed);
    held = held.subarray(passed);
  }
  if (held.length > 0) yield held;
}

export interface LsRefs {
  /** Absent for all refs. */
  prefixes?: string[];
  peel: boolean;
  symrefs: boolean;
  unborn: boolean;
}

export function parseLsRefs(args: string[]): LsRefs {
  const query: LsRefs = { peel: false, symrefs: false, unborn: false };
  for (const arg of args) {
    if (arg === 'peel' || arg === 'symrefs' || arg === 'unborn') {
      query[arg] = true;
    } else if (arg.startsWith('ref-prefix ')) {
      query.prefixes ??= [];
      query.prefixes.push(arg.slice('ref-prefix '.length));
    } else {
      throw malformed(`ls-refs has no argument ${JSON.stringify(arg.slice(0, 100))}`);
    }
  }
  return query;
}

const lsRefsLines = pageEncoder(([name, oid, peeled]) =>
  packet(`${oid} ${name}${peeled ? ` peeled:${peeled}` : ''}\n`),
);

/** Each text waits for the next page, so that a listing of one page is one text. */
export async function* answerLsRefs(
  pages: ListingPages,
  { prefixes, symrefs, unborn }: LsRefs,
): AsyncGenerator<string> {
  const asksForHead = prefixes?.some((prefix) => 'HEAD'.startsWith(prefix)) ?? true;
  let text: string | undefined;
  for await (const { head, refs } of pages) {
    const target = symrefs ? ` symref-target:${head}` : '';
    const isUnborn = unborn && symrefs && asksForHead && text === undefined;
    if (text) yield text;
    text =
      refs[0]?.[0] === 'HEAD'
        ? packet(`${refs[0][1]} HEAD${target}\n`) + lsRefsLines(refs.slice(1))
        : (isUnborn ? packet(`unborn HEAD${target}\n`) : '') + lsRefsLines(refs);
  }
  yield (text ?? '') + FLUSH;
}

/**
 * A channel's messages on a socket. A message has a header with two 32-bit lengths, then JSON of the first length, and
 * then bytes of the second. The JSON has the frames without their Buffers, and the place and length of each Buffer.
 */

import { addPart, type Path } from '../common/json-parts.js';
import { replaceBuffers } from './buffers.js';
import type { Frame } from './channel.js';

const HEADER_BYTES = 8;

type Body = [frames: Frame[], places: [path: Path, length: number][]];

export function encodeFrames(frames: Frame[]): Buffer {
  const buffers: Buffer[] = [];
  const places: Body[1] = [];
  let size = 0;
  const rest = replaceBuffers(frames, (bytes, path) => {
    buffers.push(bytes);
    places.push([[...path], bytes.length]);
    size += bytes.length;
    return null;
  });
  const text = JSON.stringify([rest, places]);
  const textBytes = Buffer.byteLength(text);
  const message = Buffer.allocUnsafe(HEADER_BYTES + textBytes + size);
  message.writeUInt32BE(textBytes, 0);
  message.writeUInt32BE(size, 4);
  let at = HEADER_BYTES + message.write(text, HEADER_BYTES);
  for (const bytes of buffers) at += bytes.copy(message, at);
  return message;
}

/** Cuts a socket's chunks into messages. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #size = 0;
  /** How many bytes must have arrived before there is anything to decode. */
  #needed = HEADER_BYTES;

  constructor(readonly receive: (frames: Frame[]) => void) {}

  take(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    if (this.#size < this.#needed) return;
    const bytes = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    let at = 0;
    for (;;) {
      const left = bytes.length - at;
      this.#needed = HEADER_BYTES + (left < HEADER_BYTES ? 0 : bytes.readUInt32BE(at) + bytes.readUInt32BE(at + 4));
      if (left < this.#needed) break;
      this.receive(decodeFrames(bytes, at));
      at += this.#needed;
    }
    this.#size = bytes.length - at;
    this.#chunks = this.#size > 0 ? [bytes.subarray(at)] : [];
  }
}

function decodeFrames(bytes: Buffer, start: number): Frame[] {
  let at = start + HEADER_BYTES + bytes.readUInt32BE(start);
  const [frames, places]: Body = JSON.parse(bytes.toString('utf8', start + HEADER_BYTES, at));
  for (const [path, length] of places) {
    // A copy outside Node's pool, so that whoever keeps a small Buffer does not keep all that lies around it.
    const copy = Buffer.allocUnsafeSlow(length);
    at += bytes.copy(copy, 0, at, at + length);
    addPart({ value: frames }, [path, copy]);
  }
  return frames;
}

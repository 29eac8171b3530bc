/**
 * Detects either half of a SHA-1 collision, as Git does and Node's SHA-1 does not. For each block that meets all the
 * conditions of a known attack, it computes the block that the attack would pair it with, and compares the results.
 */

import { ATTACKS, type Attack, CONDITION_FIELDS, CONDITIONS, rotate } from './sha1-attacks.js';

const BLOCK_BYTES = 64;
const START = Int32Array.of(0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0);
const [K0, K1, K2, K3] = [0x5a827999, 0x6ed9eba1, 0x8f1bbcdc | 0, 0xca62c1d6 | 0];

const words = new Int32Array(80);
const otherWords = new Int32Array(80);

/** Whether the message that these parts form is one of a colliding pair. */
export function isCollisionAttack(...parts: Buffer[]): boolean {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  const padded = Buffer.concat(parts, Math.ceil((length + 9) / BLOCK_BYTES) * BLOCK_BYTES);
  padded[length] = 0x80;
  padded.writeUIntBE(length * 8, padded.length - 6, 6);
  const message = new DataView(padded.buffer, padded.byteOffset, padded.length);
  const before = START.slice();
  const after = START.slice();
  for (let at = 0; at < padded.length; at += BLOCK_BYTES) {
    expand(message, at);
    forward(after, words, 0, 80);
    for (let index = 0; index < 5; index++) after[index] = (after[index] as number) + (before[index] as number);
    for (let possible = possibleAttacks(); possible !== 0; possible &= possible - 1) {
      if (collides(ATTACKS[31 - Math.clz32(possible & -possible)] as Attack, before, after)) return true;
    }
    for (let index = 0; index < 5; index++) before[index] = after[index] as number;
  }
  return false;
}

function expand(message: DataView, at: number): void {
  for (let t = 0; t < 16; t++) words[t] = message.getInt32(at + 4 * t);
  for (let t = 16; t < 80; t++) {
    const mixed = (words[t - 3] as number) ^ (words[t - 8] as number) ^ (words[t - 14] as number);
    words[t] = rotate(mixed ^ (words[t - 16] as number), 1);
  }
}

/** The mask of the attacks whose conditions the block meets. About one block in twenty has any. */
function possibleAttacks(): number {
  let possible = -1;
  for (let at = 0; possible !== 0 && at < CONDITIONS.length; at += CONDITION_FIELDS) {
    const first = (words[CONDITIONS[at] as number] as number) >> (CONDITIONS[at + 1] as number);
    const second = (words[CONDITIONS[at + 2] as number] as number) >> (CONDITIONS[at + 3] as number);
    const isBroken = (first ^ second ^ (CONDITIONS[at + 4] as number)) & 1;
    possible &= ~(-isBroken & (CONDITIONS[at + 5] as number));
  }
  return possible;
}

const otherBefore = new Int32Array(5);
const otherAfter = new Int32Array(5);

/** Runs the other block backwards and forwards from the state that it would share with this block. */
function collides({ difference, meetsAt }: Attack, before: Int32Array, after: Int32Array): boolean {
  for (let t = 0; t < 80; t++) otherWords[t] = (words[t] as number) ^ (difference[t] as number);
  otherAfter.set(before);
  forward(otherAfter, words, 0, meetsAt);
  otherBefore.set(otherAfter);
  backward(otherBefore, otherWords, meetsAt);
  forward(otherAfter, otherWords, meetsAt, 80);
  return after.every((word, index) => word === (((otherBefore[index] as number) + (otherAfter[index] as number)) | 0));
}

/** The step's function of three words, plus its constant. */
function mix(t: number, b: number, c: number, d: number): number {
  if (t < 20) return ((d ^ (b & (c ^ d))) + K0) | 0;
  if (t < 40) return ((b ^ c ^ d) + K1) | 0;
  if (t < 60) return (((b & c) | (d & (b | c))) + K2) | 0;
  return ((b ^ c ^ d) + K3) | 0;
}

function forward(state: Int32Array, block: Int32Array, from: number, to: number): void {
  let a = state[0] as number;
  let b = state[1] as number;
  let c = state[2] as number;
  let d = state[3] as number;
  let e = state[4] as number;
  for (let t = from; t < to; t++) {
    const next = (rotate(a, 5) + mix(t, b, c, d) + e + (block[t] as number)) | 0;
    e = d;
    d = c;
    c = rotate(b, 30);
    b = a;
    a = next;
  }
  state[0] = a;
  state[1] = b;
  state[2] = c;
  state[3] = d;
  state[4] = e;
}

/** Undoes the steps before `from`. */
function backward(state: Int32Array, block: Int32Array, from: number): void {
  let [a = 0, b = 0, c = 0, d = 0, e = 0] = state;
  for (let t = from - 1; t >= 0; t--) {
    const next = a;
    a = b;
    b = rotate(c, 2);
    c = d;
    d = e;
    e = (next - rotate(a, 5) - mix(t, b, c, d) - (block[t] as number)) | 0;
  }
  state.set([a, b, c, d, e]);
}

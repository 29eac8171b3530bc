import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { isCollisionAttack } from '../../dist/node/small-packs/collisions.js';
import { ATTACKS, CONDITION_FIELDS, CONDITIONS, rotate } from '../../dist/node/small-packs/sha1-attacks.js';

const { pairs } = JSON.parse(readFileSync(new URL('collisions.json', import.meta.url)));

test.each(Object.keys(pairs))('both halves of the %s collision are detected, whatever follows them', (name) => {
  const halves = pairs[name].map((text) => Buffer.from(text, 'base64'));
  expect(halves[0].equals(halves[1])).toBe(false);
  expect(hash('sha1', halves[0])).toBe(hash('sha1', halves[1]));
  for (const half of halves) {
    expect(isCollisionAttack(half)).toBe(true);
    expect(isCollisionAttack(half.subarray(0, 7), half.subarray(7), Buffer.alloc(1000, 'more'))).toBe(true);
    // With another start, the same blocks collide with nothing.
    expect(isCollisionAttack(Buffer.of(half[0] ^ 1), half.subarray(1))).toBe(false);
  }
});

test('ordinary data of any length is no attack', () => {
  const data = Buffer.concat(Array.from({ length: 10_000 }, (_, index) => hash('sha512', String(index), 'buffer')));
  expect(isCollisionAttack(data)).toBe(false);
  for (let length = 0; length < 200; length++) expect(isCollisionAttack(data.subarray(0, length))).toBe(false);
});

test('each attack is a difference of two expanded blocks, and a block meets its conditions if its partner does', () => {
  expect([ATTACKS.length, CONDITIONS.length / CONDITION_FIELDS]).toEqual([32, 156]);
  for (const [index, { difference: words }] of ATTACKS.entries()) {
    for (let t = 16; t < 80; t++) {
      expect(words[t]).toBe(rotate(words[t - 3] ^ words[t - 8] ^ words[t - 14] ^ words[t - 16], 1));
    }
    for (let at = 0; at < CONDITIONS.length; at += CONDITION_FIELDS) {
      const [a, i, b, j, , mask] = CONDITIONS.subarray(at);
      // A condition relates the signs of two bits that the attack flips.
      if ((mask >> index) & 1) expect([(words[a] >> i) & 1, (words[b] >> j) & 1]).toEqual([1, 1]);
    }
  }
});

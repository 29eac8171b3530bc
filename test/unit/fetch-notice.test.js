import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { withNotice } from '../../dist/git/upload-pack.js';
import { bytes, packet } from '../git/helpers/wire.js';

const NOTICE = packet('\x02Moved.\n');
const PACK = `${packet('\x01PACK')}${packet('\x02done\n')}0000`;

test.each([
  ['protocol v2', `${packet('shallow-info\n')}0001${packet('packfile\n')}`, NOTICE, PACK],
  ['protocol v0', `${packet('shallow 1234\n')}0000${packet('NAK\n')}`, NOTICE, PACK],
  ['a ref listing', `${packet('1234 refs/heads/main\n')}0000`, '', ''],
  ['a pack without a side band', packet('NAK\n'), '', `PACK\0\0\0\x02${PACK}`],
])('a notice finds its place, or none, in %s, however that is split', async (_, before, notice, after) => {
  const answer = bytes(before + after);
  for (let size = 1; size <= answer.length; size++) {
    const chunks = [];
    for (let start = 0; start < answer.length; start += size) chunks.push(answer.subarray(start, start + size));
    expect((await buffer(withNotice(chunks, 'Moved.'))).toString('latin1')).toBe(before + notice + after);
  }
});

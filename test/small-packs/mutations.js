/** Ways to damage the objects of a pack, its entries, and its bytes. Many are close to what Git accepts. */

import { deflateRawSync, deflateSync, gzipSync } from 'node:zlib';
import { bytes, entriesIn, inGitOrder, KINDS, treeOf } from './packs.js';

const words = (text) => text.split('|');
const NAMES = [
  ...words(
    '|.|..|...|.git|.GIT|.git |.git.|.git:x|.git::$DATA|.gitx|.github|git~1|GIT~1|git~1 |git~2|a~1|a|a.b|a0|a-|z',
  ),
  ...words(
    'a/b|/|a\\b|x\\.git|.git\\x|x\\.gitmodules|.gitignore|.mailmap|.MAILMAP|mailma~1|maba30~1|gi250a~1|docs|src',
  ),
  ...words('.gitmodules|.GITMODULES|.gitmodules |.gitmodules.|gitmod~1|gi7eba~1|gi7eb~10|~1000000|.gitmodules:x'),
  ...words('.gitattributes|.GitAttributes|.gitattributes .|gitatt~1|gi7d29~9|\n|\xff|\xc3\xa9'),
  ...words(
    '.g\xe2\x80\x8cit|\xe2\x80\x8e.git|.git\xef\xbb\xbf|\xef\xbb\xbf.gitmodules|.gitattribute\xe2\x81\xaas|.git\xff',
  ),
  'n'.repeat(255),
  'n'.repeat(4097),
];
const MODES = words('100644|100755|120000|160000|40000|040000|100664|100600|0100644|644|0||140000|4000|40755|10064x');
const LINES = [
  ...words('| |\0|encoding latin1|gpgsig a\n b|gpgsig|gpgsig-sha256 a| continued|mergetag object 1\n type commit'),
  ...words(
    'author A <a> 1 +0000|committer A <a> 1 +0000|tagger A <a> 1 +0000|parent 0|tree 0|type blob|type tree|type x',
  ),
  ...words('tag a..b|tag a.lock|tag a.lock/b|tag -a|tag a b|tag |tag a/b|tag @|extra header|authors x|parent'),
];
const IDENTS = [
  ...words(
    '<a> 1 +0000| <a> 1 +0000|A<a> 1 +0000|A <> 1 +0000|A <a 1 +0000|A a> 1 +0000|A <<a> 1 +0000|A <a>> 1 +0000',
  ),
  ...words(
    'A <a>1 +0000|A <a>  1 +0000|A <a> 01 +0000|A <a> 0 +0000|A <a> -1 +0000|A <a> +1 +0000|A <a> 1 0000|A <a> 1',
  ),
  ...words(
    'A <a> 1 +000|A <a> 1 +00000|A <a> 1 -9999|A <a> 1  +0000|A <a> 1 +0000 |A <a> 1 +0000\r|\xff\r <\xff> 1 +0000',
  ),
  ...words('A <a> 99999999999 +0000|A <a> 9223372036854775808 +0000|A <a> 99999999999999999999 +0000|  <a> 1 +0000'),
];
const URLS = [
  ...words('-u|./-u|../../:x|..//x|../%0ax|./x\\n|https://|https:///x|https://h:99999/x|https://h/../../x|http::x'),
  ...words(
    'https://h/%0a|https://-/x|https://h./x|git://h/x|git://h/%0a|ssh://git@h/x|a@h:x|https://git@h/x/|../../a/b',
  ),
];
const SETTINGS = [
  ...URLS.map((url) => `\turl = ${url}`),
  ...words(
    '\tpath = -x|\tupdate = !rm|\tupdate = none|\tbranch = a|[submodule "../x"]|[submodule "a/../b"]|[submodule ""]',
  ),
  ...words(
    '[submodule "a\\\\..\\\\b"]|[submodule.a]|[broken|\turl|# x\\|\turl = "-x"|\tURL = -x|\turl=-x|[submodule "a.."]',
  ),
  'x'.repeat(1999),
  'x'.repeat(2048),
];
const BYTES = [0, 1, 0x0a, 0x0d, 0x20, 0x2e, 0x2f, 0x30, 0x3c, 0x3e, 0x41, 0x5c, 0x7e, 0x7f, 0x80, 0xff];

export function mutateBytes(original, random) {
  const at = random.below(original.length);
  const byte = Buffer.of(random.chance(0.6) ? random.pick(BYTES) : random.below(256));
  const [before, after] = [original.subarray(0, at), original.subarray(at)];
  return Buffer.concat(
    random.pick([
      [before, byte, after.subarray(1)],
      [before, Buffer.of((after[0] ?? 0) ^ (1 << random.below(8))), after.subarray(1)],
      [before, byte, after],
      [before, after.subarray(1 + random.below(3))],
      [before],
      [original, byte],
    ]),
  );
}

function mutateList(list, novel, random) {
  const [at, other] = [random.below(list.length), random.below(list.length)];
  return random.pick([
    () => list.toSpliced(at, 0, novel),
    () => list.toSpliced(at, 1, novel),
    () => list.toSpliced(at, 1),
    () => list.toSpliced(at, 0, ...list.slice(other, other + 1)),
    () => list.toSpliced(at, 1).toSpliced(other, 0, ...list.slice(at, at + 1)),
  ])();
}

/** Returns another body for the object. `anyId` returns the ID of a new, an old or a missing object. */
export function mutateObject(object, { random, format, anyId }) {
  const { type, body } = object;
  if (random.chance(0.2)) return mutateBytes(body, random);
  if (type === 'tree') {
    const entries = entriesIn(object, format);
    const [mode, name, id] = random.pickIfAny(entries) ?? ['100644', 'a', anyId()];
    const [newMode, newName] = [random.pick(MODES.slice(0, random.pick([5, 99]))), random.pick(NAMES)];
    const novel = random.pick([
      [mode, newName, id],
      [mode, newName, id],
      [newMode, name, id],
      [newMode, newName, id],
      [mode, name, anyId()],
      [newMode, newName, anyId()],
    ]);
    const changed = mutateList(entries, novel, random);
    return treeOf(random.chance(0.8) ? inGitOrder(changed) : changed).body;
  }
  const lines = body.toString('latin1').split('\n');
  if (type === 'blob') return bytes(mutateList(lines, random.pick(SETTINGS), random).join('\n'));
  const message = lines.splice(Math.max(1, lines.indexOf('') + 1));
  const at = random.below(lines.length);
  const [key] = lines[at].split(' ');
  if (random.chance(0.5)) return bytes([...mutateList(lines, random.pick(LINES), random), ...message].join('\n'));
  const anyCase = (id) => (random.chance(0.1) ? id.toUpperCase() : id);
  if (['tree', 'parent', 'object'].includes(key)) lines[at] = `${key} ${anyCase(anyId())}`;
  else if (['author', 'committer', 'tagger'].includes(key)) lines[at] = `${key} ${random.pick(IDENTS)}`;
  else lines[at] = mutateBytes(bytes(lines[at]), random).toString('latin1');
  return bytes([...lines, ...(random.chance(0.9) ? message : [])].join('\n'));
}

/** Returns other entries for a pack. */
export function mutateEntries(entries, { random, anyId }) {
  const at = random.below(entries.length);
  const entry = entries[at];
  if (!entry) return entries;
  if (random.chance(0.3)) return mutateList(entries, { kind: KINDS.blob, data: bytes('extra') }, random);
  const { data } = entry;
  const change = random.pick([
    () => ({ data: mutateBytes(data, random) }),
    () => ({ data: Buffer.concat([mutateBytes(data.subarray(0, 12), random), data.subarray(12)]) }),
    () => ({ size: Math.max(0, data.length + random.pick([-1, 1, 2 ** 32, 2 ** 52])) }),
    () => ({ kind: random.below(8) }),
    () => ({ kind: KINDS.idDelta, baseId: anyId() }),
    () => ({ kind: KINDS.offsetDelta, baseEntry: random.below(entries.length), slip: random.pick([0, 0, 1, -1]) }),
    () => ({ deflated: mutateBytes(deflateSync(data), random) }),
    () => ({ deflated: deflateSync(data, { level: random.below(10), windowBits: 8 + random.below(8) }) }),
    () => ({ deflated: random.pick([deflateRawSync, gzipSync])(data) }),
    () => ({ deflated: deflateSync(data, { dictionary: bytes('line') }) }),
  ]);
  return entries.with(at, { ...entry, ...change() });
}

/**
 * Recognizes objects that no version of `git fsck` objects to. These rules are much narrower than fsck's: they describe
 * what Git itself writes, and leave everything else to Git. Objects are read as latin1 text.
 */

import type { ObjectFormat } from '../../git/object-id.js';
import { hashBytes } from '../../git/pack.js';

const IDENT = String.raw`[^<>\n]+ <[^<>\n]*> (?:0|[1-9]\d{0,10}) [+-]\d{4}\n`;
/** A header such as `gpgsig` or `encoding`, with the lines that continue it. */
const OTHER_HEADER = String.raw`(?!tree|parent|author|committer)[a-z][a-z0-9-]* [^\n]*\n(?: [^\n]*\n)*`;
const TAG_NAME = String.raw`\w+(?:[-+/]\w+|\.(?!lock\b)\w+)*`;

function patternsFor(format: ObjectFormat): { commit: RegExp; tag: RegExp } {
  const oid = `[0-9a-f]{${2 * hashBytes(format)}}`;
  return {
    commit: new RegExp(`^tree ${oid}\n(?:parent ${oid}\n)*author ${IDENT}committer ${IDENT}(?:${OTHER_HEADER})*\n`),
    tag: new RegExp(`^object ${oid}\ntype (?:commit|tree|blob|tag)\ntag ${TAG_NAME}\ntagger ${IDENT}\n`),
  };
}

const HEADERS = { sha1: patternsFor('sha1'), sha256: patternsFor('sha256') };
const MAX_TEXT_BYTES = 64 * 1024;

export function isPlainText(type: 'commit' | 'tag', body: Buffer, format: ObjectFormat): boolean {
  return body.length <= MAX_TEXT_BYTES && !body.includes(0) && HEADERS[format][type].test(body.toString('latin1'));
}

/** An entry's mode and name. The name has no slash or backslash. */
const ENTRY = /(?:100644|100755|120000|160000|40000) [^\0/\\]{1,255}\0/y;
/** Names that could stand for `.git` or a file of Git's on some file system: by case, a short name, or ignored bytes. */
const DOUBTFUL_NAME =
  /^(?:\.\.?$|\.git(?:modules|attributes)?(?:[ .:]|$)|[^~]{0,7}~\d|\.[^\x80-\xff]*[\x80-\xff]|[\xe2\xef])/i;
const DOUBTFUL_LINK = /^\.(?:git|mailmap)/i;

const WORD = String.raw`\w[\w.+-]*`;
const PATH = `${WORD}(?:/${WORD})*`;
const HOST = '[a-zA-Z0-9][a-zA-Z0-9.-]*';
const URL = String.raw`(?:(?:https?|git|ssh)://(?:git@)?${HOST}/|${WORD}@${HOST}:|(?:\.\./)+|\./)${PATH}/?`;
const SUBMODULE_KEYS = 'path|branch|ignore|shallow|update|fetchRecurseSubmodules';
const GITMODULES_LINE = new RegExp(
  String.raw`^(?:\[submodule "${PATH}"\]|[\t ]*(?:url = ${URL}|(?:${SUBMODULE_KEYS}) = ${PATH}|#[ -~]*)?)$`,
);
const MAX_LABEL_BYTES = 100;
const MAX_LINE_BYTES = 2000;

/** The files whose content fsck reads, each with the test for one of its lines. */
const CHECKED_FILES = new Map<string, (line: string) => boolean>([
  ['.gitmodules', (line) => GITMODULES_LINE.test(line)],
  ['.gitattributes', () => true],
]);

export interface CheckedFile {
  name: string;
  oid: string;
}

/**
 * Returns the entries whose content must pass `isPlainFile` too. If the tree is not plain, it returns the mode and name
 * of the entry that shows this.
 */
export function filesOfPlainTree(body: Buffer, format: ObjectFormat): CheckedFile[] | string {
  const text = body.toString('latin1');
  const noId = '\0'.repeat(hashBytes(format));
  const files: CheckedFile[] = [];
  /** The earlier files whose names begin the current name. A folder of the same name could still follow. */
  const prefixes: string[] = [];
  let lastKey = '';
  for (let at = 0; at < text.length; ) {
    ENTRY.lastIndex = at;
    if (!ENTRY.test(text)) return labelAt(text, at);
    const idAt = ENTRY.lastIndex;
    const isFolder = text[at] === '4';
    const name = text.slice(at + (isFolder ? 6 : 7), idAt - 1);
    const key = isFolder ? `${name}/` : name;
    const end = idAt + noId.length;
    if (key <= lastKey || end > text.length || text.startsWith(noId, idAt)) return labelAt(text, at);
    while (prefixes.length > 0 && !name.startsWith(prefixes.at(-1) as string)) prefixes.pop();
    if (prefixes.at(-1) === name) return labelAt(text, at);
    if (!isFolder) prefixes.push(name);
    if (DOUBTFUL_NAME.test(name)) {
      if (!CHECKED_FILES.has(name) || !text.startsWith('100', at)) return labelAt(text, at);
      files.push({ name, oid: body.toString('hex', idAt, end) });
    } else if (text[at + 1] === '2' && DOUBTFUL_LINK.test(name)) {
      return labelAt(text, at);
    }
    lastKey = key;
    at = end;
  }
  return files;
}

function labelAt(tree: string, at: number): string {
  return tree.slice(at, at + MAX_LABEL_BYTES).split('\0')[0] as string;
}

export function isPlainFile(name: string, body: Buffer): boolean {
  const isPlainLine = (line: string): boolean =>
    line.length <= MAX_LINE_BYTES && CHECKED_FILES.get(name)?.(line) === true;
  const text = body.toString('latin1');
  // A setting outside a section is a syntax error.
  if (name === '.gitmodules' && !/^(?:#.*\n|\n)*(?:\[|$)/.test(text)) return false;
  return body.length <= MAX_TEXT_BYTES && text.split('\n').every(isPlainLine);
}

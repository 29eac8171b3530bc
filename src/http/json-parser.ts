/** Parses JSON as it arrives. A body whose shape no route could take is refused before it has cost much. */

import { ComitiaError } from '../common/errors.js';
import { LongText } from './long-text.js';

/** For the values of one item of a list, and for all the values outside of lists. A schema checks them in one step. */
const MAX_VALUES = 2000;
const MAX_DEPTH = 32;
const MAX_NAME_CHARACTERS = 1024;
const MAX_STRING_CHARACTERS = 2 * 2 ** 20;

const BLANKS = /[ \t\n\r]*/y;
const LITERAL = /[-+.\w]*/y;
/** It stops at the closing quote, or before an escape that the end of the text cuts short. */
const STRING_PART = /(?:[^"\\]+|\\u.{4}|\\[^u])*/sy;
const LONGEST_ESCAPE = 6;

export interface JsonShape {
  /** Whether this field of the outermost object may be an array of any length. */
  isList(field: string): boolean;
  /** Sees each item of such a list as soon as it is complete. It throws, or returns what to keep in its place. */
  item(field: string, value: unknown, index: number): unknown;
  /** The names of the fields whose strings may have any length. Each is read as a `LongText`. */
  longTexts: readonly string[];
  maxValues?: number;
}

interface Open {
  container: unknown[] | Record<string, unknown>;
  /** The field that is being read, in an object. */
  name: string;
  /** Set if the container is a list. */
  list?: string;
}

/** The built-in parser's own message quotes the body, which may hold a password. */
export function notJson(): ComitiaError {
  return new ComitiaError('invalid', 'the body is not JSON in UTF-8');
}

function parseToken<T>(token: string): T {
  try {
    return JSON.parse(token);
  } catch {
    throw notJson();
  }
}

function endOf(pattern: RegExp, text: string, at: number): number {
  pattern.lastIndex = at;
  pattern.test(text);
  return pattern.lastIndex;
}

export class JsonParser {
  readonly #open: Open[] = [];
  #expected: 'value' | 'name' | 'colon' | 'comma' | 'end' = 'value';
  /** Whether the innermost container may end here. */
  #mayClose = false;
  /** The string that is being read, as far as it has come. */
  #string?: string | LongText;
  /** The start of a token that the end of the last text cut short. */
  #rest = '';
  #values = 0;
  #valuesOutsideList = 0;
  #result: unknown;

  constructor(readonly shape: JsonShape) {}

  write(more: string): void {
    const text = this.#rest + more;
    this.#rest = '';
    for (let at = 0; at < text.length; ) {
      at = this.#string === undefined ? this.#readToken(text, at) : this.#readString(text, at);
    }
  }

  end(): unknown {
    this.write(' ');
    if (this.#expected !== 'end') throw notJson();
    return this.#result;
  }

  /** Returns where the next token begins. */
  #readToken(text: string, at: number): number {
    const character = text[at] as string;
    const expected = this.#expected;
    const inner = this.#open.at(-1);
    if (' \t\n\r'.includes(character)) return endOf(BLANKS, text, at);
    if (this.#mayClose && character === (Array.isArray(inner?.container) ? ']' : '}')) {
      if (inner?.list !== undefined) this.#values = this.#valuesOutsideList;
      this.#add(this.#open.pop()?.container);
      return at + 1;
    }
    this.#mayClose = false;
    if (character === '"' && expected === 'name') this.#string = '';
    else if (character === '"' && expected === 'value')
      this.#string = this.shape.longTexts.includes(inner?.name ?? '') ? new LongText() : '';
    else if (character === ':' && expected === 'colon') this.#expected = 'value';
    else if (character === ',' && expected === 'comma') this.#expectMember();
    else if (expected !== 'value') throw notJson();
    else if (character === '{' || character === '[') this.#begin(character === '[' ? [] : {});
    else return this.#readLiteral(text, at);
    return at + 1;
  }

  #readLiteral(text: string, at: number): number {
    const end = endOf(LITERAL, text, at);
    if (end - at > MAX_NAME_CHARACTERS) throw notJson();
    if (end === text.length) this.#rest = text.slice(at);
    else this.#add(parseToken(text.slice(at, end)));
    return end;
  }

  #readString(text: string, at: number): number {
    const end = endOf(STRING_PART, text, at);
    const piece = parseToken<string>(`"${text.slice(at, end)}"`);
    const isLast = text[end] === '"';
    if (this.#string instanceof LongText) this.#string.append(piece, isLast);
    else this.#string = this.#checkLength(this.#string + piece);
    if (!isLast) {
      if (text.length - end >= LONGEST_ESCAPE) throw notJson();
      this.#rest = text.slice(end);
      return text.length;
    }
    if (this.#expected === 'name') {
      (this.#open.at(-1) as Open).name = this.#string as string;
      this.#expected = 'colon';
    } else {
      this.#add(this.#string);
    }
    this.#string = undefined;
    return end + 1;
  }

  #checkLength(string: string): string {
    if (this.#expected === 'name' && string.length > MAX_NAME_CHARACTERS)
      throw new ComitiaError('invalid', `the body has a field whose name is over ${MAX_NAME_CHARACTERS} characters`);
    if (string.length <= MAX_STRING_CHARACTERS) return string;
    throw new ComitiaError('too_large', `${this.#place()} is over the limit of ${MAX_STRING_CHARACTERS} characters`);
  }

  #begin(container: Open['container']): void {
    if (this.#open.length === MAX_DEPTH)
      throw new ComitiaError('invalid', `the body is nested more than ${MAX_DEPTH} levels deep`);
    const field = this.#open.length === 1 ? (this.#open[0] as Open).name : '';
    const list = Array.isArray(container) && this.shape.isList(field) ? field : undefined;
    if (list !== undefined) this.#valuesOutsideList = this.#values;
    this.#open.push({ container, name: '', list });
    this.#expectMember();
    this.#mayClose = true;
  }

  #expectMember(): void {
    this.#expected = Array.isArray(this.#open.at(-1)?.container) ? 'value' : 'name';
  }

  #add(value: unknown): void {
    const inner = this.#open.at(-1);
    this.#expected = inner ? 'comma' : 'end';
    this.#mayClose = inner !== undefined;
    if (++this.#values > (this.shape.maxValues ?? MAX_VALUES)) {
      const place = this.#place(this.#open.length - 1);
      throw new ComitiaError('invalid', `${place} has too many values for this route: is a field misnamed?`);
    }
    if (!inner) {
      this.#result = value;
    } else if (!Array.isArray(inner.container)) {
      // Assigning to `__proto__` would change the prototype, and hide the field from the schema.
      if (inner.name !== '__proto__') inner.container[inner.name] = value;
      else Object.defineProperty(inner.container, inner.name, { value, enumerable: true, configurable: true });
    } else if (inner.list === undefined) {
      inner.container.push(value);
    } else {
      inner.container.push(this.shape.item(inner.list, value, inner.container.length));
      this.#values = 0;
    }
  }

  /** Names the value that is being read, or the container at a lesser `depth`, as in `files.3.path`. */
  #place(depth = this.#open.length): string {
    const steps = this.#open
      .slice(0, depth)
      .map(({ container, name }) => (Array.isArray(container) ? container.length : name));
    return steps.join('.').slice(0, 100) || 'the body';
  }
}

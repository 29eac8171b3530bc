/**
 * JSON that is too large to write or to parse in one step of the event loop. Only `jsonPieces` cuts a long
 * string.
 */

import { Slices } from './slices.js';

/** About this many characters are written or parsed at once. */
export const PART_CHARACTERS = 256 * 1024;
/** A Buffer is copied and not parsed, so a part has room for more bytes than characters. No Buffer is cut. */
const BYTES_PER_CHARACTER = 4;

export type Path = (string | number)[];

/** Items to append to the array at `path`, or, if nothing is there yet, the value to put there. */
export type Part = [path: Path, value: unknown];

type Container = Record<string | number, unknown>;

/** Whether a value has more than one part. It looks at no more than one part's worth of the value. */
export function isLarge(value: unknown): value is Container {
  return typeof value === 'object' && !Buffer.isBuffer(value) && roomAfter(value, PART_CHARACTERS) < 0;
}

/** Splits a value into parts, from which `addPart` builds it again. The value must not change meanwhile. */
export function* partsOf(value: unknown, path: Path = []): Generator<Part> {
  if (!isLarge(value)) return yield [path, value];
  if (Array.isArray(value)) {
    yield [path, []];
    for (const [start, run] of runsOf(value)) {
      if (isLarge(run[0])) yield* partsOf(run[0], [...path, start]);
      else yield [path, run];
    }
    return;
  }
  const large = Object.keys(value).filter((key) => isLarge(value[key]));
  // A null keeps the field's place, since the order of fields can be part of a digest.
  yield [path, { ...value, ...Object.fromEntries(large.map((key) => [key, null])) }];
  for (const key of large) yield* partsOf(value[key], [...path, key]);
}

export function addPart(whole: { value?: unknown }, [path, value]: Part): void {
  let [parent, key]: [Container, string | number] = [whole, 'value'];
  for (const step of path) [parent, key] = [parent[key] as Container, step];
  const present = parent[key];
  if (Array.isArray(present)) for (const item of value as unknown[]) present.push(item);
  else parent[key] = value;
}

/** Yields, in pieces, exactly the text that `JSON.stringify` returns for plain data. */
export function* jsonPieces(value: unknown): Generator<string> {
  if (typeof value === 'string' && value.length > PART_CHARACTERS) return yield* stringPieces(value);
  if (!isLarge(value)) return yield JSON.stringify(value);
  if (Array.isArray(value)) {
    for (const [start, run] of runsOf(value)) {
      yield start === 0 ? '[' : ',';
      if (run.length === 1) yield* jsonPieces(run[0] ?? null);
      else yield JSON.stringify(run).slice(1, -1);
    }
    return yield ']';
  }
  yield '{';
  for (const [index, [key, field]] of definedFields(value).entries()) {
    yield `${index === 0 ? '' : ','}${JSON.stringify(key)}:`;
    yield* jsonPieces(field);
  }
  yield '}';
}

export async function stringifyInSlices(value: unknown, slices = new Slices()): Promise<string> {
  return (await slices.map(jsonPieces(value), (piece) => piece)).join('');
}

/**
 * Parses the text of one object as it arrives. Each object that it yields has the next fields, and continues the array
 * that the object before it ended in. It cuts only between two items of an array that is not inside another array.
 */
export async function* parseFragments<T extends object>(
  text: AsyncIterable<string> | Iterable<string>,
): AsyncGenerator<Partial<T>> {
  const slices = new Slices();
  const scanner = new CutScanner();
  let held = '';
  for await (const piece of text) {
    for (let start = 0; start < piece.length; start += PART_CHARACTERS) {
      const chunk = piece.slice(start, start + PART_CHARACTERS);
      const cut = scanner.lastCutIn(chunk);
      if (cut) {
        const fragment = JSON.parse(`${held}${chunk.slice(0, cut.at)}]${'}'.repeat(cut.objects)}`);
        held = reopening(fragment) + chunk.slice(cut.at + 1);
        yield fragment;
      } else {
        held += chunk;
      }
      if (slices.due) await slices.pause();
    }
  }
  yield JSON.parse(held);
}

/** Adds a fragment from `parseFragments` to the fragments before it. */
export function addFragment<T extends object>(whole: Partial<T>, fragment: Partial<T>): Partial<T> {
  for (const [key, value] of Object.entries(fragment)) {
    const present = (whole as Container)[key];
    if (Array.isArray(present)) for (const item of value as unknown[]) present.push(item);
    else if (present) addFragment(present, value as object);
    else (whole as Container)[key] = value;
  }
  return whole;
}

export async function parseInSlices<T extends object>(text: string): Promise<T> {
  if (text.length <= PART_CHARACTERS) return JSON.parse(text);
  const whole: Partial<T> = {};
  for await (const fragment of parseFragments<T>([text])) addFragment(whole, fragment);
  return whole as T;
}

/** Writes fragments as one object. A field may come again only to continue the array that was written last. */
export async function* stringifyFragments(fragments: AsyncIterable<object>): AsyncGenerator<string> {
  const written = new Set<string>();
  let last: string | undefined;
  let array: 'empty' | 'begun' | undefined;
  let text = '{';
  for await (const fragment of fragments) {
    for (const [key, value] of definedFields(fragment)) {
      if (key !== last || !array) {
        // A parser would keep only the later value, and say nothing.
        if (written.has(key)) throw new Error(`the field ${key} comes twice`);
        written.add(key);
        text += `${array ? ']' : ''}${last === undefined ? '' : ','}${JSON.stringify(key)}:`;
        [last, array] = [key, Array.isArray(value) ? 'empty' : undefined];
        text += array ? '[' : JSON.stringify(value);
      }
      if (!Array.isArray(value) || value.length === 0) continue;
      text += `${array === 'begun' ? ',' : ''}${JSON.stringify(value).slice(1, -1)}`;
      array = 'begun';
    }
    yield text;
    text = '';
  }
  yield `${text}${array ? ']' : ''}}`;
}

/** Follows the nesting of a JSON text from one chunk to the next. */
class CutScanner {
  /** The objects that are open outside any array. */
  #objects = 0;
  /** The outermost open array, and whatever is open inside it. */
  #nested = 0;
  #isInString = false;
  #isEscaped = false;

  /** Finds the last comma between two items of an outermost array. */
  lastCutIn(chunk: string): { at: number; objects: number } | undefined {
    let cut: { at: number; objects: number } | undefined;
    for (let at = 0; at < chunk.length; at++) {
      const character = chunk[at];
      if (this.#isEscaped) this.#isEscaped = false;
      else if (character === '"') this.#isInString = !this.#isInString;
      else if (this.#isInString) this.#isEscaped = character === '\\';
      else if (character === ',' && this.#nested === 1) cut = { at, objects: this.#objects };
      else if (character === '[' || (character === '{' && this.#nested > 0)) this.#nested++;
      else if (character === ']' || (character === '}' && this.#nested > 0)) this.#nested--;
      else if (character === '{') this.#objects++;
      else if (character === '}') this.#objects--;
    }
    return cut;
  }
}

/** The text that leads back into the array that a fragment ends in. No field's name may be a number. */
function reopening(fragment: object): string {
  if (Array.isArray(fragment)) return '[';
  const [key, value] = Object.entries(fragment).at(-1) as [string, object];
  return `{${JSON.stringify(key)}:${reopening(value)}`;
}

function* stringPieces(text: string): Generator<string> {
  yield '"';
  for (let start = 0, end = 0; start < text.length; start = end) {
    end = start + PART_CHARACTERS;
    // Half of a surrogate pair would be written as an escape.
    if ((text.codePointAt(end - 1) ?? 0) > 0xffff) end++;
    yield JSON.stringify(text.slice(start, end)).slice(1, -1);
  }
  yield '"';
}

function definedFields(object: object): [string, unknown][] {
  return Object.entries(object).filter(([, value]) => value !== undefined);
}

/** Yields runs of items that fit in a part, each with its first index. An item that is larger has a run to itself. */
function* runsOf(items: unknown[]): Generator<[start: number, run: unknown[]]> {
  for (let start = 0, end = 0; start < items.length; start = end) {
    let room = roomAfter(items[end++], PART_CHARACTERS);
    for (; end < items.length; end++) {
      room = roomAfter(items[end], room);
      if (room < 0) break;
    }
    yield [start, items.slice(start, end)];
  }
}

/** Subtracts an estimate of the value's length as JSON from `room`, and stops once nothing is left. */
function roomAfter(value: unknown, room: number): number {
  if (typeof value === 'string') return room - value.length - 3;
  let left = room - 8;
  if (typeof value !== 'object') return left;
  if (Buffer.isBuffer(value)) return left - value.length / BYTES_PER_CHARACTER;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length && left >= 0; index++) left = roomAfter(value[index], left);
  } else {
    for (const key in value) if (left >= 0) left = roomAfter((value as Container)[key], left - key.length);
  }
  return left;
}

import type { RefField, Size } from '../src/api/types.js';

export function number(value: number): string {
  return value.toLocaleString('en', { maximumFractionDigits: value < 10 ? 1 : 0 });
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${number(count)} ${count === 1 ? one : many}`;
}

export function duration(ms: number): string {
  if (ms < 1000) return `${number(ms)} ms`;
  if (ms < 120_000) return `${number(ms / 1000)} s`;
  return ms < 7_200_000 ? `${number(ms / 60_000)} min` : `${number(ms / 3_600_000)} h`;
}

export function size(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** power)} ${units[power]}`;
}

/** A coordinator of an older release reports no size. */
export function repositorySize(bytes: Size | undefined): string | undefined {
  return bytes && `${size(bytes.git)} in Git${bytes.lfs > 0 ? ` and ${size(bytes.lfs)} in LFS` : ''}`;
}

/** Formats a time of day, with the date unless that is today. */
export function clock(time: string | number): string {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? '' : `${date.toLocaleDateString()} `;
  return day + date.toLocaleTimeString('en', { hourCycle: 'h23' });
}

const AGES = [
  ['year', 365 * 86_400],
  ['month', 30 * 86_400],
  ['day', 86_400],
  ['hour', 3600],
  ['minute', 60],
] as const;

/** Says how long ago a time was, as in `3 days ago`. */
export function age(time: string): string {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, length] = AGES.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  return unit && length ? new Intl.RelativeTimeFormat('en').format(Math.trunc(seconds / length), unit) : 'just now';
}

/** Shows the characters that would be invisible, or would reorder the text around them. */
export function visible(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu, (character) => `\\u${hex(character, 4)}`);
}

/** No language stacks more than 30 combining marks on a letter, and thousands of them take a browser very long. */
export function withFewMarks(text: string): string {
  return text.replace(/(\p{M}{30})\p{M}+/gu, '$1');
}

export function refName(field: RefField): string {
  return 'ref' in field ? field.ref : escapeBytes(atob(field.refBase64));
}

/** Spells out a name that is not UTF-8. `bytes` has one character for each byte. */
export function escapeBytes(bytes: string): string {
  return bytes.replace(/[^ -~]/g, (byte) => `\\x${hex(byte, 2)}`);
}

function hex(character: string, digits: number): string {
  return character.charCodeAt(0).toString(16).padStart(digits, '0');
}

/**
 * Rounds up to 1, 1.2, 1.6, 2, 3, 4, 6 or 8 times a power of ten, so that half of the result needs one decimal at most.
 */
export function roundUp(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

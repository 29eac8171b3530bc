import { type Address, NODE_NAME, parseAddress } from '../../common/network.js';
import { parsePostgresUrl } from '../../database/postgres/url.js';

/** Parses an option's text. Its error says what was expected, and the caller adds where the text came from. */
export type Parser<T> = (text: string) => T;

const MILLISECONDS = new Map(Object.entries({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }));
const BYTES = new Map(
  Object.entries({
    '': 1,
    b: 1,
    kb: 1e3,
    mb: 1e6,
    gb: 1e9,
    tb: 1e12,
    kib: 2 ** 10,
    mib: 2 ** 20,
    gib: 2 ** 30,
    tib: 2 ** 40,
  }),
);
/** Node fires a timer of more than 2^31 ms at once. */
const LONGEST_TIMEOUT_MS = 24 * 86_400_000;

function quantity(text: string, units: Map<string, number>, expected: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)\s*([a-z]*)$/.exec(text) ?? [];
  const value = Math.round(Number(amount) * (units.get(unit) ?? Number.NaN));
  if (!Number.isSafeInteger(value) || value <= 0) throw new Error(`expected ${expected}`);
  return value;
}

export function duration(text: string): number {
  return quantity(text, MILLISECONDS, 'a duration above zero with its unit (ms, s, m, h or d), such as 30s');
}

export function timeout(text: string): number {
  const ms = duration(text);
  if (ms > LONGEST_TIMEOUT_MS) throw new Error('expected at most 24d');
  return ms;
}

export function size(text: string): number {
  return quantity(text.toLowerCase(), BYTES, 'a size above zero, in bytes or with a unit such as MB, MiB or GiB');
}

export function integer(least: number, most = Number.MAX_SAFE_INTEGER): Parser<number> {
  const range = most === Number.MAX_SAFE_INTEGER ? `, ${least} or more` : ` from ${least} to ${most}`;
  return (text) => {
    const value = /^\d+$/.test(text) ? Number(text) : Number.NaN;
    if (!(value >= least && value <= most)) throw new Error(`expected a whole number${range}`);
    return value;
  };
}

export function oneOf<const T extends string>(...choices: T[]): Parser<T> {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.toLowerCase());
    if (!choice) throw new Error(`expected one of ${choices.join(', ')}`);
    return choice;
  };
}

export function boolean(text: string): boolean {
  if (/^(true|yes|on|1)$/i.test(text)) return true;
  if (/^(false|no|off|0)$/i.test(text)) return false;
  throw new Error('expected true or false');
}

export function matching(pattern: RegExp, expected: string): Parser<string> {
  return (text) => {
    if (!pattern.test(text)) throw new Error(`expected ${expected}`);
    return text;
  };
}

export const path = matching(/^[^\p{Cc}]+$/u, 'a path');

export const name = matching(NODE_NAME, 'a name of up to 63 letters, digits and ._-');

export function address(text: string): Address {
  const parsed = parseAddress(text);
  if (!parsed) throw new Error('expected HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400');
  return parsed;
}

export function namedAddress(text: string): { name: string; address: Address } {
  const split = text.indexOf('=');
  if (split < 0) throw new Error('expected NAME=HOST:PORT');
  const node = { name: name(text.slice(0, split).trim()), address: address(text.slice(split + 1).trim()) };
  if (node.address.port === 0) throw new Error('expected the port that the node listens on, which is never 0');
  return node;
}

/** Parses a URL, and removes any trailing slash so that a path can be appended. */
export function baseUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new Error('expected an http:// or https:// URL without credentials or a query');
  }
  return `${url.origin}${url.pathname}`.replace(/\/+$/, '');
}

export function sshUrl(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'ssh:' || !url.host || url.password || url.pathname.length > 1 || url.search || url.hash) {
    throw new Error('expected ssh://HOST or ssh://USER@HOST:PORT, without a path');
  }
  return url.href.replace(/\/$/, '');
}

export function isUrl(text: string): boolean {
  return /^[a-z][a-z0-9+.-]*:\/\//i.test(text);
}

/** The message leaves the text out, since a URL may hold a password. */
export function storeLocation(text: string): string {
  if (/(^|\s)(host|hostaddr|dbname|user|password|service)\s*=/.test(text)) {
    throw new Error('write the settings of a PostgreSQL connection as a postgres:// URL');
  }
  if (!isUrl(text)) return path(text);
  if (!/^postgres(ql)?:/.test(text)) throw new Error('expected the path of an SQLite file, or a postgres:// URL');
  parsePostgresUrl(text);
  return text;
}

/** The hosts that an operator lets others name in a URL. */

export interface AllowedHost {
  /** A host as `URL` writes it, without a trailing dot. With `subdomains`, only the names below it match. */
  host: string;
  subdomains: boolean;
  /** `default` is the port of the URL's own scheme. */
  port: number | 'default' | 'any';
}

const SHAPE = /^(\*\.)?(\[[\da-f:.]+\]|(?:[\p{L}\p{N}_-]+\.)*[\p{L}\p{N}_-]+\.?)(?::(\*|\d{1,5}))?$/iu;

/** Parses `HOST`, `HOST:PORT` or `HOST:*`. The host may start with `*.`. */
export function parseAllowedHost(text: string): AllowedHost {
  const [, wildcard, name, port] = SHAPE.exec(text) ?? [];
  // `URL` refuses a name that ends like an IP address, so no wildcard can stand for a part of an address.
  const url = name && URL.parse(`http://${wildcard ? 'any.' : ''}${name}`);
  if (!url || Number(port) === 0 || Number(port) > 65_535)
    throw new Error('expected HOST, HOST:PORT or HOST:*, such as ci.example.com or *.example.com:8443');
  return {
    host: hostOf(url).slice(wildcard ? 'any.'.length : 0),
    subdomains: wildcard !== undefined,
    port: port === undefined ? 'default' : port === '*' ? 'any' : Number(port),
  };
}

/** `url` must be an HTTP or HTTPS URL. */
export function isAllowedHost(allowed: readonly AllowedHost[], url: URL): boolean {
  const name = hostOf(url);
  const number = Number(url.port || (url.protocol === 'https:' ? 443 : 80));
  return allowed.some(
    ({ host, subdomains, port }) =>
      (subdomains ? name.endsWith(`.${host}`) : name === host) &&
      (port === 'any' || (port === 'default' ? url.port === '' : port === number)),
  );
}

function hostOf(url: URL): string {
  return url.hostname.replace(/\.$/, '');
}

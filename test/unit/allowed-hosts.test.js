import { expect, test } from 'vitest';
import { isAllowedHost, parseAllowedHost } from '../../dist/common/allowed-hosts.js';

test.each([
  ['ci.example', 'https://ci.example/hook', true],
  ['ci.example', 'http://ci.example:80/', true],
  ['ci.example', 'https://CI.Example./', true],
  ['CI.example.', 'https://ci.example/', true],
  ['ci.example', 'https://ci.example../', false],
  ['ci.example', 'https://ci.example:8443/', false],
  ['ci.example', 'https://ci.example:80/', false],
  ['ci.example', 'https://a.ci.example/', false],
  ['ci.example', 'https://ci.example.other.example/', false],
  ['ci.example', 'https://ci.example@other.example/', false],
  ['ci.example', 'https://other.example\\@ci.example/', false],
  ['ci.example', 'https://other.example#ci.example', false],
  ['ci.example:443', 'https://ci.example/', true],
  ['ci.example:443', 'http://ci.example/', false],
  ['ci.example:80', 'http://ci.example/', true],
  ['ci.example:8443', 'https://ci.example:8443/', true],
  ['ci.example:*', 'http://ci.example:1/', true],
  ['*.ci.example', 'https://a.b.ci.example/', true],
  ['*.ci.example', 'https://ci.example/', false],
  ['*.ci.example', 'https://notci.example/', false],
  ['bücher.example', 'https://xn--bcher-kva.example/', true],
  ['127.0.0.1:*', 'http://0x7f.1:9/', true],
  ['127.0.0.1:*', 'http://localhost:9/', false],
  ['[0:0::1]:9', 'http://[::1]:9/', true],
])('%s against %s is %s', (pattern, url, expected) => {
  expect(isAllowedHost([parseAllowedHost(pattern)], new URL(url))).toBe(expected);
});

test.each([
  '',
  '*',
  '*.',
  'a*.example',
  '*.0.0.1',
  '*.[::1]',
  '::1',
  'https://ci.example',
  'ci.example/',
  'me@ci.example',
  'ci.example:0',
  'ci.example:65536',
])('%j is no allowed host', (pattern) => expect(() => parseAllowedHost(pattern)).toThrow('expected HOST'));

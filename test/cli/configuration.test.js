import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { configure } from '../../dist/cli/config/configure.js';
import { COORDINATOR, NODE, UP } from '../../dist/cli/config/options.js';
import { checkTokens, findSecret } from '../../dist/cli/config/secrets.js';
import { loadTls } from '../../dist/cli/config/tls.js';
import { address } from '../../dist/cli/config/values.js';
import { DEFAULT_LIMITS } from '../../dist/common/limits.js';
import { Sandbox } from './harness.js';

let box;
beforeEach(() => {
  box = new Sandbox();
});
afterEach(() => box.close());

const valuesOf = async (settings, flags = {}, env = {}) => (await configure(settings, flags, env)).values;
const fromFile = (text, settings = UP) => valuesOf(settings, { config: box.write('comitia.toml', text) });

describe('sources', () => {
  test('a flag beats a variable, which beats the file, which beats the default', async () => {
    const config = box.write('up.toml', 'nodes = 4\nmax-refs = 4\nmax-waiting-writes = 4\n');
    const values = await valuesOf(UP, { config, nodes: '6' }, { COMITIA_NODES: '5', COMITIA_MAX_REFS: '5' });
    expect(values).toMatchObject({ nodes: 6, 'max-refs': 5, 'max-waiting-writes': 4, 'max-git-processes': 64 });
  });

  test('the default limits are those of the coordinator', async () => {
    expect(await valuesOf(UP)).toMatchObject({
      'max-pack-size': DEFAULT_LIMITS.packBytes,
      'max-body-size': DEFAULT_LIMITS.bodyBytes,
      'idle-timeout': DEFAULT_LIMITS.idleMs,
    });
  });

  test('a list is replaced whole, and a variable separates its items with commas or blanks', async () => {
    const env = { COMITIA_CONFIG: box.write('up.toml', 'fsck-ignore = ["badDate", "badName"]') };
    const ignored = async (flags, more) => (await valuesOf(UP, flags, { ...env, ...more }))['fsck-ignore'];
    expect(await ignored({}, { COMITIA_FSCK_IGNORE: '' })).toEqual(['badDate', 'badName']);
    expect(await ignored({}, { COMITIA_FSCK_IGNORE: 'hasDot, badTree badType,' })).toEqual([
      'hasDot',
      'badTree',
      'badType',
    ]);
    expect(await ignored({ fsckIgnore: ['badEmail'] }, { COMITIA_FSCK_IGNORE: 'hasDot' })).toEqual(['badEmail']);
  });

  test('a variable can turn off a switch that the file turns on', async () => {
    const config = box.write('up.toml', 'insecure = true');
    expect((await valuesOf(UP, { config })).insecure).toBe(true);
    expect((await valuesOf(UP, { config }, { COMITIA_INSECURE: 'false' })).insecure).toBe(false);
  });

  test("a path starts at the file's folder if it is in the file, and else at the working folder", async () => {
    const config = box.write('etc/up.toml', 'dir = "data"');
    expect((await valuesOf(UP, { config })).dir).toBe(box.path('etc/data'));
    expect((await valuesOf(UP, { config, dir: 'data' })).dir).toBe(resolve('data'));
  });

  test('the store may come from COMITIA_STORE_FILE', async () => {
    const env = { COMITIA_STORE_FILE: box.write('store', '/var/lib/my store.db\r\n') };
    const values = await valuesOf(COORDINATOR, { listen: 'localhost:0', node: ['a=localhost:1'] }, env);
    expect(values.store).toBe('/var/lib/my store.db');
  });
});

describe('values', () => {
  test.each([
    ['retention = "1.5h"', { retention: 5_400_000 }],
    ['node_timeout = "250ms"', { 'node-timeout': 250 }],
    ['max-pack-size = "2 MiB"', { 'max-pack-size': 2_097_152 }],
    ['max-pack-size = "2mb"', { 'max-pack-size': 2_000_000 }],
    ['max-pack-size = 10_000', { 'max-pack-size': 10_000 }],
    ['listen = "[::1]:80"', { listen: { host: '::1', port: 80 } }],
    ['public-url = "https://example.com/git/"', { 'public-url': 'https://example.com/git' }],
  ])('%s', async (text, expected) => {
    expect(await fromFile(text)).toMatchObject(expected);
  });

  test.each([
    ['retention = 30', /retention is "30": .*with its unit/],
    ['idle-timeout = "30d"', /at most 24d/],
    ['max-pack-size = "10G"', /MiB or GiB/],
    ['max-refs = 0', /1 or more/],
    ['nodes = 2.5', /whole number/],
    ['nodes = [1, 2]', /takes one value/],
    ['quorum = "most"', /majority, all/],
    ['listen = "7400"', /HOST:PORT/],
    ['listen = "localhost:70000"', /HOST:PORT/],
    ['insecure = "maybe"', /true or false/],
    ['fsck-ignore = ["a=ignore"]', /letters and digits/],
    ['fsck-ignore = ["a=ignore,b"]', /give one ID/],
    ['lisen = "localhost:1"', /unknown key "lisen"/],
    ['constructor = 1', /unknown key "constructor"/],
    ['[server]\nnodes = 1', /unknown key "server"/],
    ['[nodes]\ncount = 1', /no tables/],
    ['admin-token = "x"', /comes from COMITIA_ADMIN_TOKEN/],
    ['max-refs = 1\nmax_refs = 2', /set twice/],
    ['nodes = 3\nlisten = localhost', /line 2/],
  ])('%j is refused', async (text, message) => {
    await expect(fromFile(text)).rejects.toThrow(message);
  });
});

describe('files as editors save them', () => {
  const forms = [
    ['a byte-order mark', (text) => `\ufeff${text}`],
    ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
    ['trailing blanks', (text) => text.replaceAll('\n', ' \t\n')],
    ['blank lines', (text) => `\n${text.replaceAll('\n', '\n\n')}`],
    ['no last newline', (text) => text.trimEnd()],
  ];
  const secretIn = (content) => findSecret('SECRET', { SECRET_FILE: box.write('secret', content) });

  test.each(forms)('%s', async (_, save) => {
    const example = `${readFileSync('deploy/coordinator.toml', 'utf8')}store = "store.db"\n`;
    const expected = await fromFile(example, COORDINATOR);
    expect(await fromFile(save(example), COORDINATOR)).toEqual(expected);
    expect(checkTokens(secretIn(save('new\nold\n'))).lines).toEqual(['new', 'old']);
  });

  test('UTF-16 is refused by name', async () => {
    const bytes = Buffer.from('\ufeffnodes = 1\n', 'utf16le');
    await expect(fromFile(bytes)).rejects.toThrow(/comitia.toml is not UTF-8/);
    expect(() => secretIn(bytes)).toThrow(/SECRET_FILE: .* is not UTF-8/);
  });

  test('a comment does not become a secret, and an empty file is none', () => {
    expect(() => checkTokens(secretIn('# the admin token\nsecret\n'))).toThrow(/one secret a line/);
    expect(() => secretIn(' \n')).toThrow(/is empty/);
  });
});

describe('what is shipped', () => {
  test('the manual has every option', () => {
    const manual = readFileSync('docs/configuration.md', 'utf8');
    expect(Object.keys({ ...UP, ...NODE, ...COORDINATOR }).filter((key) => !manual.includes(`\`--${key}\``))).toEqual(
      [],
    );
  });
});

describe('listening without TLS', () => {
  test.each(['127.0.0.1:1', '127.9.9.9:1', 'localhost:1', '[::1]:1'])('%s is loopback', (text) => {
    expect(loadTls({ insecure: false }, [address(text)])).toEqual({});
  });

  test.each(['0.0.0.0:1', '[::]:1', '192.0.2.1:1', '127.example.com:1'])('%s takes --insecure', (text) => {
    expect(() => loadTls({ insecure: false }, [address('localhost:1'), address(text)])).toThrow(/needs TLS/);
    expect(loadTls({ insecure: true }, [address(text)])).toEqual({});
  });
});

describe('a server refuses to start, with exit status 2', () => {
  const node = ['node', '--name', 'a', '--dir', '.', '--listen', '127.0.0.1:0'];
  const coordinator = ['coordinator', '--listen', '127.0.0.1:0', '--store', 'store.db'];
  const secret = { COMITIA_CLUSTER_SECRET: 'hunter2' };
  const one = ['--node', 'a=node.invalid:1'];

  test.each([
    ['without a required option', ['node'], {}, /--name is required \(or COMITIA_NAME/],
    ['without the cluster secret', node, {}, /set COMITIA_CLUSTER_SECRET or/],
    ['without the admin token', [...coordinator, ...one], secret, /set COMITIA_ADMIN_TOKEN or/],
    ['with a secret as a flag', [...node, '--cluster-secret', 'hunter2'], {}, /unknown option/],
    ['with a secret given twice', node, { ...secret, COMITIA_CLUSTER_SECRET_FILE: 'x' }, /both set/],
    ['with a missing secret file', node, { COMITIA_CLUSTER_SECRET_FILE: 'gone' }, /_FILE: cannot read gone/],
    ['with a missing --config', [...node, '--config', 'gone'], secret, /--config: cannot read gone/],
    ['with a bad variable', node, { COMITIA_LOG_LEVEL: 'loud' }, /COMITIA_LOG_LEVEL is "loud"/],
    ['with half of a TLS identity', [...node, '--tls-cert', 'x'], secret, /go together/],
    [
      'with a node named twice',
      [...coordinator, ...one, '--node', 'a=node.invalid:2'],
      secret,
      /name a is given twice/,
    ],
    [
      'with MySQL',
      coordinator.slice(0, 3),
      { ...secret, COMITIA_STORE: 'mysql://me:hunter2@db.invalid/x' },
      /or a postgres:\/\/ URL/,
    ],
    [
      "with psql's keywords",
      coordinator.slice(0, 3),
      { ...secret, COMITIA_STORE: 'host=db.invalid user=me password=hunter2' },
      /as a postgres:\/\/ URL/,
    ],
  ])('%s', async (_, args, env, message) => {
    const { status, stderr } = await box.comitia(args, { env });
    expect(stderr).toMatch(message);
    expect(stderr).not.toContain('hunter2');
    expect(status).toBe(2);
  });
});

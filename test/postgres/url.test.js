import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { parsePostgresUrl } from '../../dist/database/postgres/url.js';
import { openStore, warningsAbout } from '../../dist/store/open.js';
import { Cluster } from '../helpers/cluster.js';
import { freePort } from '../helpers/ports.js';
import { Postgres } from '../helpers/postgres.js';
import { findProgram, testNeeding } from '../helpers/programs.js';
import { until } from '../helpers/wait.js';
import { certificateFor } from '../http/certificate.js';

test.each([
  ['postgres://u:p@a:1,b,[::1]:3/db?sslmode=require', 'postgres://a:1,b,[::1]:3/db'],
  ['postgresql://u:p@ss,word@a,b/db', 'postgres://a,b/db'],
  ['postgres:///db?host=a,b&port=1,2&password=p', 'postgres://a:1,b:2/db'],
  ['postgres://u@/db?host=a,b&port=7', 'postgres://a:7,b:7/db'],
  ['postgres://u@:5433/db?host=/run/postgresql', 'postgres:///run/postgresql:5433/db'],
  ['postgres://u@a?dbname=db', 'postgres://a/db'],
  ['postgres://%2Frun%2Fpostgresql/db', 'postgres:///run/postgresql/db'],
])('%s names the hosts %s', (url, description) => {
  expect(parsePostgresUrl(url, {}).description).toBe(description);
});

test.each([
  ['postgres://u:hunter2/x@a/db', 'percent-encode'],
  ['postgres://u:hunter2@a:1,b:x/db', 'not a valid URL'],
  ['postgres://u:hunter2@a/db?port=99999', 'check the ports'],
  ['postgres://u:hunter2@/db?host=a,b,c&port=1,2', '2 ports for 3 hosts'],
  ['postgres://u:hunter2@a/db?sslmode=required', 'sslmode must be one of'],
  ['postgres://u:hunter2@a/db?target_session_attrs=standby', 'always the primary'],
])('%s is refused without its password', (url, message) => {
  expect(() => parsePostgresUrl(url, {})).toThrow(message);
  expect(() => parsePostgresUrl(url, {})).not.toThrow('hunter2');
});

test('PGSSLMODE stands in for sslmode, with the same warning', () => {
  expect(parsePostgresUrl('postgres://a/db', { PGSSLMODE: 'require' }).warnings[0]).toContain('sslmode=require');
  expect(parsePostgresUrl('postgres://a/db?sslmode=verify-full', { PGSSLMODE: 'require' }).warnings).toEqual([]);
});

describe('a server that insists on TLS, with a certificate for another name than its address', () => {
  const test = testNeeding('postgres', 'openssl');
  let postgres;
  let base;
  const roots = {};
  beforeAll(async () => {
    postgres = findProgram('openssl') && (await Postgres.start());
    if (!postgres) return;
    base = await postgres.database();
    const { cert, key, certFile } = certificateFor(postgres.dir, 'DNS:localhost');
    Object.assign(roots, { RIGHT: certFile, WRONG: certificateFor(postgres.dir, 'DNS:localhost').certFile });
    postgres.write('data/pg_hba.conf', 'host postgres all all trust\nhostssl all all all trust\n');
    const files = { ssl_cert_file: postgres.write('cert.pem', cert), ssl_key_file: postgres.write('key.pem', key) };
    await postgres.configure({ ...files, ssl: 'on' });
  });
  afterAll(() => postgres?.stop());
  const urlWith = (query) => `${base}?${query.replace(/RIGHT|WRONG/, (name) => roots[name])}`;

  test.each([
    ['', undefined],
    ['sslmode=allow', 'may connect without TLS'],
    ['sslmode=prefer', 'may connect without TLS'],
    ['sslmode=require', "does not check the store's certificate"],
    ['sslmode=require&sslrootcert=RIGHT', 'does not check the host name'],
    ['sslmode=verify-ca&sslrootcert=RIGHT', 'does not check the host name'],
    ['sslmode=no-verify', undefined],
    ['requiressl=1', "does not check the store's certificate"],
    ['channel_binding=require', 'is ignored'],
    ['password=50%off&sslmode=verify-full&sslrootcert=RIGHT&host=localhost', undefined],
    ['sslmode=verify-full&sslrootcert=RIGHT&host=localhost', undefined],
  ])('takes "%s"', async (query, warning) => {
    await (await openStore(urlWith(query))).close();
    expect(warningsAbout(urlWith(query))).toEqual(warning ? [expect.stringContaining(warning)] : []);
  });

  test.each([
    ['sslmode=disable', 'no encryption'],
    ['sslmode=require&sslrootcert=WRONG', /self.signed/],
    ['sslmode=verify-ca&sslrootcert=WRONG', /self.signed/],
    ['sslmode=verify-ca', /self.signed/],
    ['sslmode=verify-full', /self.signed/],
    ['sslmode=require&sslrootcert=system', /self.signed/],
    ['ssl=true', /self.signed/],
    ['sslmode=disable&sslmode=verify-full', /self.signed/],
    ['ssl=no-verify&sslrootcert=WRONG', /self.signed/],
    ['sslmode=verify-full&sslrootcert=RIGHT', 'does not match'],
    ['sslrootcert=RIGHT', 'does not match'],
    ['sslmode=verify-full&sslrootcert=absent.pem', 'absent.pem'],
  ])('is refused with "%s"', async (query, message) => {
    await expect(openStore(urlWith(query))).rejects.toThrow(message);
  });

  test('takes a password with a bare percent sign', async () => {
    await (await openStore(urlWith('sslmode=verify-ca&sslrootcert=RIGHT').replace('@', ':50%off@'))).close();
  });

  test('a coordinator passes over a dead host, and warns that it checks no certificate', async ({ onTestFinished }) => {
    const store = urlWith('sslmode=require&target_session_attrs=read-write').replace(
      '@',
      `@127.0.0.1:${await freePort()},`,
    );
    const cluster = await Cluster.start({ nodes: 1, store });
    onTestFinished(() => cluster.stop());
    await cluster.ok('POST', '/repos', { name: 'r' });
    await until('it warns', () =>
      cluster.coordinator.logs.some(({ level, msg }) => level === 40 && msg.includes('sslmode=verify-full')),
    );
    const exposed = await cluster.cli('store', 'copy', 'x.db', '--store', store.replace('@', ':hunter2@'));
    expect(exposed).toMatchObject({ code: 2, stderr: expect.stringContaining('holds a password') });
  });
});

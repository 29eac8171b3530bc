import { execFile, execFileSync } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { makeCertificates } from '../../helpers/certificates.js';
import { findProgram } from '../../helpers/find-program.js';
import { until } from '../../helpers/wait.js';
import { Member, PASSWORD, USER } from './member.js';

const PROGRAMS = ['postgres', 'patroni', 'patronictl', 'etcd', 'openssl'];
const RECOVERY_MS = 120_000;

/** Three members that run deploy/etcd.env and deploy/patroni.yml, each on a loopback address of its own. */
export class PatroniStore {
  members = [];
  /** The roles, as `recovered` last found them. `standby` is the synchronous one, and `spare` is the other. */
  primary;
  standby;
  spare;
  /**
   * `{member, at, committedAt}`. `at` is the time in PostgreSQL's own log at which it left recovery. `committedAt` is
   * when it confirmed a commit, with its standby, to a client that connected at that moment.
   */
  promotions = [];
  #root;

  constructor({ shippedTimings }) {
    this.shippedTimings = shippedTimings;
  }

  async start() {
    const missing = PROGRAMS.filter((program) => !findProgram(program));
    if (missing.length > 0) throw new Error(`these programs are not installed: ${missing.join(', ')}`);
    const root = realpathSync(mkdtempSync(join(tmpdir(), 'comitia-patroni-')));
    this.#root = root;
    const network = `127.${randomInt(1, 255)}.${randomInt(256)}.`;
    this.members = [1, 2, 3].map(
      (number) => new Member(number, { root, network, shippedTimings: this.shippedTimings }),
    );
    // etcd checks the address that a peer calls from, which on loopback is 127.0.0.1.
    const hosts = ['127.0.0.1', ...this.members.map(({ host }) => host)];
    makeCertificates(
      join(root, 'tls'),
      hosts.map((host) => `IP:${host}`),
    );
    if (USER) execFileSync('chown', ['-R', `${USER.uid}:${USER.gid}`, root]);
    for (const member of this.members) member.start('etcd', 'patroni');
    await this.recovered();
    await this.#query(this.primary, 'postgres', `create user comitia password '${PASSWORD}'`);
    await this.#query(this.primary, 'postgres', 'create database comitia owner comitia');
    await this.#query(this.primary, 'postgres', 'create table witness ()');
    for (const member of this.members) member.on('writable', (at) => this.#witness(member, at));
  }

  async stop() {
    await Promise.all(this.members.map((member) => member.stop()));
    if (this.#root) rmSync(this.#root, { recursive: true, force: true, maxRetries: 10 });
  }

  /** The URL that docs/deployment.md gives the coordinators. */
  url() {
    const hosts = this.members.map(({ host }) => host).join(',');
    const tls = `sslmode=verify-full&sslrootcert=${this.#ca}`;
    return `postgres://comitia:${PASSWORD}@${hosts}/comitia?target_session_attrs=read-write&${tls}`;
  }

  query(sql) {
    return this.#query(this.primary, 'comitia', sql);
  }

  switchOver() {
    return this.#patronictl('switchover', '--master', this.primary.name, '--candidate', this.standby.name, '--force');
  }

  /** Waits until both standbys stream from the primary, and Patroni would promote one of them. */
  async recovered() {
    const streaming = "select from pg_stat_replication where state = 'streaming'";
    const hasBothStandbys = async (member) => {
      if ((await this.#query(member, 'postgres', streaming)).length < 2) throw new Error('a standby is missing');
    };
    const check = async () => {
      await Promise.any(this.members.map(hasBothStandbys));
      const listing = await this.#patronictl('list', '--format', 'json');
      const running = JSON.parse(listing).filter(({ State }) => ['running', 'streaming'].includes(State));
      const roles = ['Leader', 'Sync Standby', 'Replica'].map((role) =>
        this.members.find(({ name }) => running.some(({ Member, Role }) => Member === name && Role === role)),
      );
      if (roles.includes(undefined)) throw new Error(listing);
      await hasBothStandbys(roles[0]);
      return roles;
    };
    [this.primary, this.standby, this.spare] = await until('the store could lose any member', check, RECOVERY_MS);
  }

  get #ca() {
    return join(this.#root, 'tls', 'ca.pem');
  }

  #witness(member, at) {
    const promotion = { member: member.name, at };
    this.promotions.push(promotion);
    until('a commit succeeds', () => this.#query(member, 'postgres', 'insert into witness default values')).then(
      () => (promotion.committedAt = performance.now()),
      () => {},
    );
  }

  async #patronictl(...args) {
    const options = { env: { PATH: process.env.PATH, LC_ALL: 'C.UTF-8' }, timeout: 60_000 };
    return (await promisify(execFile)(findProgram('patronictl'), ['-c', this.members[0].config, ...args], options))
      .stdout;
  }

  async #query({ host }, database, sql) {
    const client = new pg.Client({
      host,
      port: 5432,
      database,
      user: 'postgres',
      password: PASSWORD,
      ssl: { host, ca: readFileSync(this.#ca) },
      connectionTimeoutMillis: 5000,
      query_timeout: 30_000,
    });
    await client.on('error', () => {}).connect();
    try {
      return (await client.query(sql)).rows;
    } finally {
      await client.end();
    }
  }
}

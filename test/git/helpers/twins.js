import { appendFileSync, existsSync, mkdirSync, mkdtempSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { Cluster } from '../../helpers/cluster.js';
import { Repo } from '../../helpers/git.js';
import { GitServer } from '../../helpers/git-server.js';

/** What makes a plain bare repository offer and check the same things as Comitia. */
const PLAIN_CONFIG = `
[http]
  receivepack = true
[receive]
  fsckObjects = true
  advertisePushOptions = true
[uploadpack]
  allowFilter = true
  allowAnySHA1InWant = true
`;

let count = 0;

/** A cluster with a plain Git server beside it, so that both twins are reached over HTTP. */
export async function startBoth() {
  const cluster = await Cluster.start();
  return Object.assign(cluster, { plainServer: await GitServer.start(cluster.dir) });
}

export function stopBoth(cluster) {
  cluster?.plainServer.stop();
  return cluster?.stop();
}

/** A repository in Comitia and a plain bare one. Commits have fixed dates, so the same commands give the same IDs. */
export class Twins {
  static async create(cluster, { format = 'sha1', protocol = 2 } = {}) {
    const name = `twin-${++count}`;
    const plain = await Repo.init(cluster.dir, '--bare', `--object-format=${format}`);
    appendFileSync(join(plain.dir, 'config'), PLAIN_CONFIG);
    await cluster.ok('POST', '/repos', { name, objectFormat: format, defaultBranch: 'main' });
    const urls = [cluster.gitUrl(name), cluster.plainServer.urlOf(plain)];
    return Object.assign(new Twins(), { cluster, name, plain, urls, format, protocol });
  }

  /** A pair of empty clients, whose `origin` is one twin each. */
  async init() {
    const pair = new Pair(this);
    await pair.git('init', '-q', '-b', 'main', `--object-format=${this.format}`);
    await pair.git('remote', 'add', 'origin', ORIGIN);
    return pair;
  }

  async clone(...options) {
    const pair = new Pair(this);
    expect(await pair.compare('clone', ...options, ORIGIN, '.')).toMatchObject({ code: 0 });
    return pair;
  }

  /** Checks the refs on the disk of each replica against the plain repository's, and returns them. */
  async refs() {
    const expected = await this.plain.refs();
    const replicas = await this.cluster.settled(this.name);
    expect(await Promise.all(replicas.map((replica) => replica.refs()))).toEqual([expected, expected, expected]);
    return expected;
  }

  async fsck() {
    const replicas = await this.cluster.settled(this.name);
    const results = await Promise.all(replicas.map((replica) => replica.fsck('--strict')));
    expect(results).toMatchObject([{ code: 0 }, { code: 0 }, { code: 0 }]);
  }

  /** For each replica, whether it has the object. */
  async have(oid) {
    return Promise.all((await this.cluster.settled(this.name)).map((replica) => replica.has(oid)));
  }
}

/** Among a command's arguments, stands for the URL of each side's server. */
export const ORIGIN = Symbol('origin');

/** Two clients that are given the same commands. Results are those of Comitia's side. */
export class Pair {
  constructor(twins) {
    this.twins = twins;
    const dir = mkdtempSync(join(twins.cluster.dir, 'pair-'));
    this.repos = ['comitia', 'plain'].map((side) => new Repo(join(dir, side)));
    for (const repo of this.repos) mkdirSync(repo.dir);
  }

  /** For a command that must succeed, with the same output on both sides. */
  async git(...args) {
    const [ours, theirs] = await this.#run('git', args);
    expect(ours, `git ${args[0]}`).toEqual(theirs);
    return ours;
  }

  async commit(...args) {
    const [ours, theirs] = await Promise.all(this.repos.map((repo) => repo.commit(...args)));
    expect(ours).toBe(theirs);
    return ours;
  }

  /** Runs a command that talks to the server. Both sides must end with the same status, refs and shallow roots. */
  async compare(...args) {
    const [ours, theirs] = await this.#run('try', args);
    expect(ours.code, `${ours.stderr}\nagainst\n${theirs.stderr}`).toBe(theirs.code);
    if (args[0] !== 'clone' || ours.code === 0) {
      const [mine, other] = await Promise.all(this.repos.map(stateOf));
      expect(mine).toEqual(other);
    }
    return { ...ours, plain: theirs };
  }

  /** Also compares each ref's result and the servers' refs. `results` has Git's flag for each: `!` is a refusal. */
  async push(...args) {
    const result = await this.compare('push', '--porcelain', 'origin', ...args);
    const results = flagsIn(result.stdout);
    expect(results).toEqual(flagsIn(result.plain.stdout));
    return { ...result, results, refs: await this.twins.refs() };
  }

  #run(method, args) {
    const { urls, protocol } = this.twins;
    return Promise.all(
      this.repos.map((repo, side) =>
        repo[method]('-c', `protocol.version=${protocol}`, ...args.map((arg) => (arg === ORIGIN ? urls[side] : arg))),
      ),
    );
  }
}

async function stateOf(repo) {
  const gitDir = existsSync(join(repo.dir, '.git')) ? join(repo.dir, '.git') : repo.dir;
  const read = (file) => (existsSync(join(gitDir, file)) ? readFileSync(join(gitDir, file), 'latin1') : '');
  return { refs: await repo.refs(), head: read('HEAD'), shallow: read('shallow').split('\n').sort() };
}

function flagsIn(porcelain) {
  return Object.fromEntries(Array.from(porcelain.matchAll(/^(.)\t[^\t]*:(\S+)\t/gm), ([, flag, ref]) => [ref, flag]));
}

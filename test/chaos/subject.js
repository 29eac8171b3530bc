import { hash, randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { deflateSync } from 'node:zlib';
import { TOKEN } from '../helpers/cluster.js';
import { Repo } from '../helpers/git.js';

/** A swap takes the next of these commits, so a value tells which write set it. */
const POOL = 10_000;
const BRANCHES = 'refs/heads/';

/** One repository under test: the operations on it, and the history of what they answered. */
export class Subject {
  history = [];
  /** Answers that no fault excuses. */
  surprises = [];
  #swaps = 0;

  static async create(cluster, name, refs, coordinator) {
    const local = await Repo.init(cluster.dir, '--bare');
    const commit = (index) => `commit refs/tags/pool\ncommitter Test <test@example.com> ${index} +0000\ndata 0\n`;
    await local.git('fast-import', '--quiet', { input: Array.from({ length: POOL }, (_, i) => commit(i)).join('') });
    const pool = (await local.git('rev-list', 'refs/tags/pool')).split('\n');
    const initial = Object.fromEntries(refs.map((ref) => [ref, pool[0]]));
    const subject = Object.assign(new Subject(), { cluster, name, local, pool, initial });
    await local.git('push', subject.#url(coordinator), 'refs/tags/pool', ...refs.map((ref) => `${pool[0]}:${ref}`));
    subject.id = (await cluster.ok('GET', `/repos/${name}`)).id;
    return subject;
  }

  /** Changes refs through the API. `olds` is `{ref: value}`. */
  swap(coordinator, olds) {
    const updates = updatesTo(this.pool[++this.#swaps % POOL], olds);
    return this.#record({ kind: 'swap', updates }, coordinator, async () => {
      const { status, body } = await this.#api(coordinator, 'POST', '/refs', { updates });
      if (status === 200) return { outcome: 'applied' };
      if (status === 409) return { outcome: 'refused', saw: { [body.error.ref]: body.error.actual } };
      return { outcome: status === 503 ? 'failed' : 'unknown', said: body.error.message };
    });
  }

  /** Pushes a new commit that has a file of this size, atomically and with a lease on each ref. */
  push(coordinator, olds, bytes) {
    const updates = updatesTo(this.#commit(bytes), olds);
    const leases = updates.map(({ ref, old }) => `--force-with-lease=${ref}:${old}`);
    const specs = updates.map((update) => `${update.new}:${update.ref}`);
    return this.#record({ kind: 'push', updates }, coordinator, async () => {
      const args = ['push', '--atomic', '--porcelain', ...leases, this.#url(coordinator), ...specs];
      const { code, stdout, stderr } = await this.local.try(...args);
      if (code === 0) return { outcome: 'applied' };
      const [, ref, actual] = /\[remote rejected\] .*?(refs\/heads\/\S+) is at ([0-9a-f]{40})/.exec(stdout) ?? [];
      if (ref) return { outcome: 'refused', saw: { [ref]: actual } };
      if (stdout.includes('(stale info)')) return { outcome: 'refused' };
      return { outcome: stdout.includes('[remote rejected]') ? 'failed' : 'unknown', said: stdout + stderr };
    });
  }

  read(coordinator) {
    return this.#record({ kind: 'read' }, coordinator, async () => {
      const { status, body } = await this.#api(coordinator, 'GET', `/refs?prefix=${BRANCHES}`);
      if (status !== 200) return { outcome: 'failed', said: body.error.message };
      return this.#listing(body.refs.map(({ ref, oid }) => [ref, oid]));
    });
  }

  lsRemote(coordinator) {
    return this.#record({ kind: 'ls-remote' }, coordinator, async () => {
      const { code, stdout, stderr } = await this.local.try('ls-remote', '--heads', this.#url(coordinator));
      if (code !== 0) return { outcome: 'failed', said: stderr };
      return this.#listing(Array.from(stdout.matchAll(/^(\S+)\t(\S+)$/gm), ([, oid, ref]) => [ref, oid]));
    });
  }

  /** A ref that is not listed was seen too: as missing. */
  #listing(refs) {
    return {
      outcome: 'read',
      saw: Object.fromEntries([...Object.keys(this.initial).map((ref) => [ref, null]), ...refs]),
    };
  }

  async #record(request, coordinator, run) {
    const start = performance.now();
    const operation = { ...request, via: coordinator.name, start, ...(await run()), end: performance.now() };
    this.history.push(operation);
    return operation;
  }

  /** A connection that breaks says as little as the status 504. */
  async #api(coordinator, method, path, body) {
    const answer = await this.cluster
      .api(method, `/repos/${this.name}${path}`, body, {}, coordinator)
      .catch((error) => {
        const said = error.cause?.code ?? error.message;
        return { status: said === 'ECONNREFUSED' ? 503 : 504, body: { error: { message: said } } };
      });
    if (![200, 409, 503, 504].includes(answer.status)) {
      this.surprises.push(`${method} ${path} answered ${answer.status}: ${answer.body.error.message}`);
    }
    return answer;
  }

  #url({ address }) {
    return `http://x:${TOKEN}@${address}/${this.name}.git`;
  }

  /** Writing the objects here leaves the processors to the servers. */
  #commit(bytes) {
    const blob = this.#store('blob', randomBytes(bytes));
    const tree = this.#store('tree', Buffer.concat([Buffer.from('100644 file\0'), Buffer.from(blob, 'hex')]));
    const who = 'Test <test@example.com> 1700000000 +0000';
    return this.#store(
      'commit',
      Buffer.from(`tree ${tree}\nparent ${this.pool[0]}\nauthor ${who}\ncommitter ${who}\n\n`),
    );
  }

  #store(type, content) {
    const object = Buffer.concat([Buffer.from(`${type} ${content.length}\0`), content]);
    const oid = hash('sha1', object);
    const folder = join(this.local.dir, 'objects', oid.slice(0, 2));
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, oid.slice(2)), deflateSync(object, { level: 0 }));
    return oid;
  }
}

function updatesTo(value, olds) {
  return Object.entries(olds).map(([ref, old]) => ({ ref, old, new: value }));
}

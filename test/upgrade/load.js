import { setTimeout as sleep } from 'node:timers/promises';
import { Repo } from '../helpers/git.js';
import { until } from '../helpers/wait.js';
import { AUTHOR } from './site.js';

/** Between two writes of one writer, except at full speed. It leaves the servers processor time to start in. */
const PAUSE_MS = 1000;

/** Writers that go on throughout an upgrade, and remember what was acknowledged. */
export class Load {
  /** The refs that were acknowledged in `team/app`. Each is written once, so a lost write cannot be covered up. */
  refs = {};
  /** The commits that were acknowledged on the branch `load` of `team/sha256`, oldest first. */
  commits = [];
  /** The failures that the manual does not allow. */
  failures = [];
  #writers = [];
  #isStopped = false;
  /** Aborted while the writers must not pause. */
  #pauses = new AbortController();
  /** Odd while a coordinator restarts. */
  #outageEdges = 0;

  static async start(site) {
    const load = new Load();
    const { coordinators } = site;
    const urls = coordinators.map(({ address }) => `http://${address}`);
    const local = await Repo.clone(site.cluster.dir, site.gitUrl('team/app'));
    const base = await local.git('rev-parse', 'HEAD');

    // These two take the coordinators in turn, so that each coordinator forwards writes to the other or gets them.
    load.#run('git push', { retries: false }, async (count) => {
      const ref = `refs/heads/load/${count}`;
      const commit = await local.commit(`push ${count}`);
      await local.git('push', site.gitUrl('team/app', coordinators[count % urls.length]), `HEAD:${ref}`);
      load.refs[ref] = commit;
    });
    load.#run('a ref write', { retries: false }, async (count) => {
      const ref = `refs/tags/load/${count}`;
      const client = site.client({ url: urls[count % urls.length], token: site.token });
      await client.writeRefs('team/app', [{ ref, new: base }]);
      load.refs[ref] = base;
    });
    const patient = site.client({ url: urls, token: site.token, retries: 20 });
    await patient.writeRefs('team/sha256', [{ ref: 'refs/heads/load', new: 'main' }]);
    load.#run('a commit', { retries: true }, async (count) => {
      const files = [{ path: 'count', content: String(count) }];
      const answer = await patient.commit('team/sha256', { branch: 'load', message: 'Count', author: AUTHOR, files });
      load.commits.push(answer.commit);
    });
    return load;
  }

  /** Only from here to `endOutage` may a writer that does not retry fail. */
  beginOutage() {
    this.#outageEdges++;
  }

  endOutage() {
    this.#outageEdges++;
  }

  /** Shows that writes succeed in the present state. The writers then stay at full speed until `action` has ended. */
  async progress(action) {
    this.#pauses.abort();
    await this.#twoMoreWrites();
    await action?.();
    this.#pauses = new AbortController();
  }

  async stop() {
    this.#isStopped = true;
    this.#pauses.abort();
    await Promise.all(this.#writers.map(({ done }) => done));
  }

  /** Waits until each writer has begun and finished two more writes, which is one for each coordinator. */
  async #twoMoreWrites() {
    const goals = this.#writers.map(({ begun }) => begun + 2);
    const hasProgressed = () => this.#writers.every(({ acknowledged }, index) => acknowledged >= goals[index]);
    await until('every writer is acknowledged', () => this.failures.length > 0 || hasProgressed());
    if (this.failures.length > 0) throw new Error(this.failures.join('\n'));
  }

  #run(name, { retries }, write) {
    const writer = { begun: 0, acknowledged: 0 };
    const pause = () => sleep(PAUSE_MS, undefined, { signal: this.#pauses.signal }).catch(() => {});
    const loop = async () => {
      for (; !this.#isStopped; await pause()) {
        const edges = this.#outageEdges;
        try {
          await write(++writer.begun);
          writer.acknowledged = writer.begun;
        } catch (error) {
          const metOutage = edges % 2 === 1 || edges !== this.#outageEdges;
          if (retries || !metOutage) this.failures.push(`${name} failed: ${error.message}`);
          await sleep(100);
        }
      }
    };
    this.#writers.push(Object.assign(writer, { done: loop() }));
  }
}

import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from './random.js';
import { Subject } from './subject.js';

const CONTESTED = ['refs/heads/a', 'refs/heads/b', 'refs/heads/c'];
/** One that travels with its round, and one that is staged. */
const FILE_BYTES = [100, 400_000];
const REST_MS = { probe: 20, api: 50, git: 300, afterFailure: 100 };

/**
 * Two repositories, each with these clients on each coordinator: a probe, which swaps a ref of its own and so shows
 * when writes pause; one that swaps and reads the contested refs through the API; and one that does so with Git.
 */
export class Workload {
  subjects = [];
  /** `{coordinator, acknowledged}`: the times at which the probe's writes were. */
  probes = [];
  #clients = [];
  #running = true;

  async start({ cluster, coordinators }, seed) {
    const ownRef = ({ name }) => `refs/heads/${name}`;
    for (const [index, creator] of coordinators.entries()) {
      const refs = [...CONTESTED, ...coordinators.map(ownRef)];
      this.subjects.push(await Subject.create(cluster, `chaos-${index + 1}`, refs, creator));
    }
    for (const subject of this.subjects) {
      const believed = { ...subject.initial };
      const olds = (refs) => Object.fromEntries(refs.map((ref) => [ref, believed[ref]]));
      const some = (random) => olds(random.shuffled(CONTESTED).slice(0, random.pick([1, 2, 3])));
      for (const via of coordinators) {
        const probe = { coordinator: via, acknowledged: [] };
        const own = { ...subject.initial };
        this.probes.push(probe);
        this.#run(seed, own, REST_MS.probe, async () => {
          const operation = await subject.swap(via, { [ownRef(via)]: own[ownRef(via)] });
          if (operation.outcome === 'applied') probe.acknowledged.push(operation.end);
          return operation;
        });
        // The API's clients leave one ref alone most of the time, or no push would ever be quick enough to win.
        this.#run(seed, believed, REST_MS.api, (random) => {
          if (random.pick([true, false])) return subject.read(via);
          return subject.swap(
            via,
            random.between(0, 1) < 0.1 ? some(random) : olds(CONTESTED.slice(0, random.pick([1, 2]))),
          );
        });
        this.#run(seed, believed, REST_MS.git, (random) => {
          if (random.between(0, 1) < 0.2) return subject.lsRemote(via);
          return subject.push(via, random.pick([some(random), olds(CONTESTED.slice(2))]), random.pick(FILE_BYTES));
        });
      }
    }
  }

  /** Resolves when every client has its last answer. */
  stop() {
    this.#running = false;
    return Promise.all(this.#clients);
  }

  /** The longest wait of a probe for its next acknowledgement, among the waits that end in this time. */
  longestPause(from, to, exceptVia) {
    let longest = 0;
    for (const { acknowledged } of this.probes.filter(({ coordinator }) => coordinator !== exceptVia)) {
      for (const [index, at] of acknowledged.entries()) {
        if (index > 0 && at > from && at <= to) longest = Math.max(longest, at - acknowledged[index - 1]);
      }
    }
    return longest;
  }

  /** The time by which each probe of a coordinator had a write acknowledged, counting only those after `from`. */
  resumedAt(from, via) {
    const probes = this.probes.filter(({ coordinator }) => coordinator === via);
    return Math.max(...probes.map(({ acknowledged }) => acknowledged.find((at) => at > from)));
  }

  /** Repeats `operate`, and keeps what its answers say of the refs in `believed`. */
  #run(seed, believed, restMs, operate) {
    const random = new Random(`${seed} client ${this.#clients.length}`);
    const repeat = async () => {
      while (this.#running) {
        const { outcome, saw, updates } = await operate(random);
        Object.assign(believed, saw);
        if (outcome === 'applied') for (const update of updates) believed[update.ref] = update.new;
        await sleep(outcome === 'failed' || outcome === 'unknown' ? Math.max(restMs, REST_MS.afterFailure) : restMs);
      }
    };
    this.#clients.push(repeat());
  }
}

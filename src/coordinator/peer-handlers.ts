import { messageOf } from '../common/errors.js';
import type { Handlers } from '../rpc/channel.js';
import type { Store } from '../store/store.js';
import type { Cluster } from './cluster/cluster.js';
import type { PeerCalls, PeerChannel } from './cluster/peer-contract.js';
import type { Peers } from './cluster/peers.js';
import type { ReplicaChecks } from './cluster/replica-checks.js';
import type { Mover } from './placement/mover.js';
import type { Activity } from './telemetry/activity.js';
import type { Changes } from './telemetry/changes.js';
import { type OwnProblemDeps, ownProblems } from './telemetry/own-problems.js';
import type { Traces } from './telemetry/trace.js';
import type { Forwarding } from './write/forwarding.js';
import type { Writers } from './write/writers.js';

export interface PeerHandlerDeps extends OwnProblemDeps {
  store: Store;
  cluster: Cluster;
  traces: Traces;
  activity: Activity;
  changes: Changes;
  reconciler: ReplicaChecks;
  peers: Peers;
  forwarding: Forwarding;
  writers: Writers;
  mover: Mover;
}

/** The handlers for the calls that other coordinators make to this one. */
export function peerHandlers(deps: PeerHandlerDeps, channel: () => PeerChannel): Handlers<PeerCalls> {
  const { cluster, store, peers, forwarding, writers, reconciler, mover, traces, activity, changes } = deps;
  return {
    submit: (request) => forwarding.receive(request, channel()),
    ready: async ({ id, node, state }) => {
      await forwarding.attachmentOf(id).ready(cluster.node(node), state);
      return null;
    },
    release: async ({ id }) => {
      forwarding.release(id);
      return null;
    },
    check: async ({ node, now, ...addressed }) => {
      const term = forwarding.writerFor(addressed)?.leadership.term;
      if (!term) return false;
      await Promise.all([store.ping(), cluster.requireQuorum(term.record.replicas)]);
      await reconciler.check(addressed.repo, node, { mayForward: false, now });
      return true;
    },
    describe: async () => {
      const silence = await store.ping().then(() => undefined, messageOf);
      const { storeProblem, spoolProblem } = ownProblems(deps);
      return { ...peers.describe(), self: false, storeProblem: silence ?? storeProblem, spoolProblem };
    },
    handOver: async (addressed) => {
      await forwarding.writerFor(addressed)?.pauseForHandOver();
      return null;
    },
    tookOver: async ({ repo, epoch }) => {
      const writer = writers.get(repo);
      writer?.leadership.observe(epoch);
      writer?.changed.notify();
      return null;
    },
    pingStore: () => store.ping().then(() => null),
    moveProblems: async () => mover.problems,
    trace: async ({ id }) => traces.view(id),
    traces: async (wanted) => traces.list(wanted),
    activity: async () => activity.seconds,
    changes: async () => changes.list(),
  };
}

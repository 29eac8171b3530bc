import { availableParallelism } from 'node:os';
import { configDefaults, defineConfig } from 'vitest/config';
import { BaseSequencer } from 'vitest/node';

/** The long suites that kill, freeze, stall, overload, damage or upgrade processes, and the simulator. */
const FAULTS = [
  'test/{cluster,durability,health,housekeeping,placement,recovery,simulator,upgrade}/**/*.test.js',
  'test/*/coordinators.test.js',
  'test/small-packs/{crashes,pending}.test.js',
  'test/postgres/{connections,failover,standby}.test.js',
  'test/commands/{mirror-failures,versions,voting}.test.js',
  'test/git/{overload,replicas,slow}.test.js',
  'test/{access/rotation,forks/sharing,deploy/haproxy,gitaly/faults,transfer/restore}.test.js',
];

/** Other implementations of Git, which take three more toolchains to build. */
const CLIENTS = ['test/clients/*.test.js'];

/** The tests that need no cluster. */
const QUICK = [
  'test/{chaos,unit,voting}/*.test.js',
  'test/small-packs/{checker,collisions}.test.js',
  'test/{cli/configuration,client/retries,commands/policy,deploy/files,gitaly/yamux}.test.js',
];

/**
 * CI's pass on the newest Node and Git leaves these out. They test Comitia's own rules, and they reach Git and Node only
 * by paths that other suites in that pass take too.
 */
const SAME_ON_EVERY_VERSION = [
  'test/{audit,chaos,cluster,dashboard,deploy,health,placement,recovery,simulator,upgrade}/**',
  'test/access/{coordinators,replays,scopes,table,tokens}.test.js',
  'test/api/{large-log,log-and-keys,repositories,unconfirmed}.test.js',
  'test/postgres/{connections,failover,standby}.test.js',
  'test/events/{coordinators,idle}.test.js',
  'test/policies/{coordinators,management,quotas}.test.js',
  'test/sign-in/{postgres,signing-keys}.test.js',
  'test/small-packs/{collisions,crashes,pending}.test.js',
  'test/durability/small-pushes.test.js',
  'test/mirrors/{coordinators,lfs}.test.js',
  'test/{monitoring/alerts,unit/layers}.test.js',
];

/** `--mode` chooses a suite. Without it, Vitest runs every test or the files that it is given. */
const SUITES = {
  main: { exclude: [...FAULTS, ...CLIENTS] },
  // The store's tests start PostgreSQL.
  quick: { include: QUICK, exclude: ['test/unit/store.test.js'] },
  faults: { include: FAULTS },
  clients: { include: CLIENTS },
  versions: { exclude: SAME_ON_EVERY_VERSION },
};

/** These take minutes, so a run would end on one busy core if they began last. */
const LONGEST = /test\/(simulator|upgrade|clients|cluster\/(memory|crashes)|recovery\/replicas)/;

class LongestFirst extends BaseSequencer {
  async sort(files) {
    const isLong = ({ moduleId }) => Number(LONGEST.test(moduleId));
    return (await super.sort(files)).sort((a, b) => isLong(b) - isLong(a));
  }
}

export default defineConfig(({ mode }) => {
  const { include = ['test/**/*.test.js'], exclude = [] } = SUITES[mode] ?? {};
  return {
    test: {
      include,
      exclude: [...configDefaults.exclude, 'test/install/**', ...exclude],
      globalSetup: 'scripts/build.js',
      // A file's cluster keeps about one core busy. The extra worker uses the time in which others wait.
      maxWorkers: Math.min(availableParallelism() + 1, 12),
      // A new worker for each file would load Vitest, gRPC and the helpers again.
      isolate: false,
      sequence: { sequencer: LongestFirst },
      testTimeout: 120_000,
      hookTimeout: 120_000,
      server: { deps: { external: [/\/(dist|\.build)\//] } },
    },
  };
});

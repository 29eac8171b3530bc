/** The kinds of fault for `--store patroni`, in the form of ../faults.js. None of them touches Comitia's processes. */

import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../../helpers/wait.js';

/** For how long a thawed primary serves queries before its Patroni wakes up and demotes it. */
const STALE_MS = 1500;

function kill(member, ...parts) {
  member.kill(...parts);
  return () => member.start(...parts);
}

function freeze(member, ...parts) {
  member.signal('SIGSTOP', ...parts);
  return () => member.signal('SIGCONT', ...parts);
}

function freezePrimary({ primary }, ...others) {
  const thaw = freeze(primary, 'postgres', 'patroni', ...others);
  return async () => {
    primary.signal('SIGCONT', 'postgres');
    await sleep(STALE_MS);
    thaw();
  };
}

function freezeStandbys(...members) {
  const thaws = members.map((member) => freeze(member, 'postgres', 'patroni'));
  return () => {
    for (const thaw of thaws) thaw();
  };
}

async function switchOver(store) {
  await store.switchOver();
  return () => {};
}

/** A fault that ends in a promotion. It lasts for longer than the goal after that, so healing cannot meet the goal. */
const failover = (name, strike) => ({
  name,
  resumeGoalMs: 2000,
  lastsMs: [2500, 3500],
  async strike({ rig: { store } }) {
    const before = store.promotions.length;
    const heal = await strike(store);
    await until('a member is promoted', () => store.promotions.length > before);
    return heal;
  },
});

const outage = (name, lastsMs, strike) => ({ name, lastsMs, strike: ({ rig }) => strike(rig.store) });

export const PATRONI_FAULTS = [
  failover('primary killed', ({ primary }) => kill(primary, 'postgres', 'patroni', 'etcd')),
  failover('primary frozen', (store) => freezePrimary(store)),
  failover('primary and etcd frozen', (store) => freezePrimary(store, 'etcd')),
  // The old primary goes on answering queries beside the new one, as it does on a machine without a watchdog.
  failover('Patroni frozen', ({ primary }) => freeze(primary, 'patroni')),
  // Patroni starts the server again as a standby, and then promotes it or another member.
  failover('PostgreSQL crashed', ({ primary }) => kill(primary, 'postgres')),
  failover('switchover', switchOver),
  outage('standby killed', [2500, 3500], ({ standby }) => kill(standby, 'postgres', 'patroni', 'etcd')),
  // Longer than `wal_sender_timeout`, after which the other standby takes over.
  outage('standby frozen', [7500, 8500], ({ standby }) => freezeStandbys(standby)),
  // No commit is confirmed meanwhile, for longer than a coordinator waits for one.
  outage('both standbys frozen', [11_000, 12_000], ({ standby, spare }) => freezeStandbys(standby, spare)),
];

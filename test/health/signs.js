import { expect } from 'vitest';
import { until } from '../helpers/wait.js';
import { scrape } from '../monitoring/scrape.js';

/** Waits until the cluster's view passes `check`, and returns all that the coordinator then says about its health. */
export async function signsOnce(cluster, check, coordinator = cluster.coordinator) {
  const url = `http://${coordinator.address}`;
  const view = await until('the view of the cluster is as expected', async () => {
    const view = await cluster.ok('GET', '/cluster', undefined, {}, coordinator);
    if (!check(view)) throw new Error(JSON.stringify(view));
    return view;
  });
  const ready = await fetch(`${url}/readyz`);
  return {
    view,
    status: await cluster.cli('status', { env: { COMITIA_URL: url } }),
    metric: (await scrape(coordinator)).sum,
    ready: { status: ready.status, why: (await ready.json()).error?.message },
    readyForReads: (await fetch(`${url}/readyz?for=reads&from=probe`)).status,
  };
}

export async function expectWell(cluster, coordinator = cluster.coordinator) {
  const isWell = ({ writes, troubled, nodes, missingCoordinators }) =>
    writes.state === 'ok' && troubled.length === 0 && !missingCoordinators && !nodes.some((node) => node.writeProblem);
  const { status, ready, metric, view } = await signsOnce(cluster, isWell, coordinator);
  expect(status.code, status.stdout).toBe(0);
  expect(ready.status).toBe(200);
  expect(metric('comitia_store_writable')).toBe(1);
  expect(metric('comitia_spool_writable')).toBe(1);
  expect(metric('comitia_node_writable')).toBe(view.nodes.length);
  expect(metric('comitia_coordinator_writable')).toBe(view.coordinators.length);
}

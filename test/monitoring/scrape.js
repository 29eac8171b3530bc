import { fileURLToPath } from 'node:url';
import { Client } from '../../dist/client/index.js';
import { TOKEN } from '../helpers/cluster.js';

export const ALERTS = fileURLToPath(new URL('../../deploy/alerts.yml', import.meta.url));

/** `sum` adds up the series of a name that have these labels, and gives undefined if there is none. */
export async function scrape({ address }, token = TOKEN) {
  const text = await new Client({ url: `http://${address}`, token }).metrics();
  const series = Array.from(text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm), ([, name, labels = '', value]) => ({
    name,
    labels: labelsIn(labels),
    value: Number(value),
  }));
  const sum = (name, labels = {}) =>
    series
      .filter((one) => one.name === name && Object.entries(labels).every(([key, value]) => one.labels[key] === value))
      .reduce((total = 0, { value }) => total + value, undefined);
  return { text, series, sum };
}

export function labelsIn(text) {
  return Object.fromEntries(Array.from(text.matchAll(/(\w+)=~?"([^"]*)"/g), ([, key, value]) => [key, value]));
}

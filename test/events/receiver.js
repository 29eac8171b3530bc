import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { until } from '../helpers/wait.js';

/** A webhook's receiver on loopback. `answer(event)` gives the status, or a promise of it. */
export class Receiver {
  /** Every request, as `{headers, body, event, at}`. */
  attempts = [];
  /** The events that were answered with 200. */
  taken = [];
  answer = () => 200;
  #server = createServer(async (request, response) => {
    const body = await text(request);
    const event = JSON.parse(body);
    this.attempts.push({ headers: request.headers, body, event, at: Date.now() });
    const status = await this.answer(event);
    if (status === 200) this.taken.push(event);
    response.writeHead(status, { location: this.url }).end();
  });

  /** Starts one and registers it, with the admin token unless `token` is given. It is removed when the test ends. */
  static async start(cluster, { onTestFinished }, repos, { port = 0, token, ...fields } = {}) {
    const receiver = new Receiver();
    await once(receiver.#server.listen(port, '127.0.0.1'), 'listening');
    receiver.url = `http://127.0.0.1:${receiver.#server.address().port}/hook`;
    const headers = token && { authorization: `Bearer ${token}` };
    receiver.webhook = await cluster.ok('POST', '/webhooks', { url: receiver.url, repos, ...fields }, headers);
    onTestFinished(async () => {
      await cluster.api('DELETE', `/webhooks/${receiver.webhook.id}`);
      receiver.#server.close().closeAllConnections();
    });
    return receiver;
  }

  async has(count) {
    await until(`${count} events are taken`, () => this.taken.length >= count);
    return this.taken;
  }
}

export function signatureOf({ headers, body }, key) {
  const signed = `${headers['webhook-id']}.${headers['webhook-timestamp']}.${body}`;
  return `v1,${createHmac('sha256', key).update(signed).digest('base64')}`;
}

export function tag(cluster, name, label, coordinator) {
  const updates = [{ ref: `refs/tags/${label}`, new: 'main' }];
  return cluster.ok('POST', `/repos/${encodeURIComponent(name)}/refs`, { updates }, {}, coordinator);
}

/** The log, as a webhook delivers it. */
export async function eventsOf(cluster, name, after = 0) {
  const { entries } = await cluster.ok('GET', `/repos/${name}/log?after=${after}`);
  const { id: clusterId } = await cluster.ok('GET', '/cluster');
  return entries.map((entry) => ({ ...entry, repo: name, clusterId }));
}

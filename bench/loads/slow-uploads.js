import { randomBytes } from 'node:crypto';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { bodyOf, PUSH_HEADERS } from '../stall/push-file.js';

/** The uploads begin with a burst, as a client's socket buffer allows, and end at full speed after `SLOW_SECONDS`. */
const BURST_BYTES = 100_000;
const SLOW_SECONDS = 15;
const BYTES_PER_SECOND = 2000;

async function upload(url, ref) {
  const body = bodyOf(ref, randomBytes(1_000_000));
  const sent = request(`${url}/git-receive-pack`, { method: 'POST', headers: PUSH_HEADERS, agent: false });
  const answer = new Promise((resolve) => {
    sent.on('response', (response) => resolve(response.toArray())).on('error', (error) => resolve([error.message]));
  });
  let at = BURST_BYTES;
  sent.write(body.subarray(0, at));
  for (let second = 0; second < SLOW_SECONDS; second++, at += BYTES_PER_SECOND) {
    await sleep(1000);
    sent.write(body.subarray(at, at + BYTES_PER_SECOND));
  }
  return async () => {
    sent.end(body.subarray(at));
    const report = (await answer).join('');
    if (!report.includes(`ok ${ref}\n`)) throw new Error(`a slow push was refused: ${report.slice(0, 300)}`);
  };
}

export default {
  work: '64 pushes of 1 MB that upload at 2 KB/s',
  async prepare({ cluster, scaled }) {
    const { name } = await cluster.seed();
    const refs = Array.from({ length: scaled(64) }, (_, index) => `refs/heads/slow-${index}`);
    return async () => {
      for (const finish of await Promise.all(refs.map((ref) => upload(`${cluster.url}/${name}.git`, ref))))
        await finish();
      return `${refs.length} applied`;
    };
  },
};

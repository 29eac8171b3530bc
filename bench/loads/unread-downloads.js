import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { pushFile, SIGNED_IN } from '../stall/push-file.js';

const FILE_BYTES = 40_000_000;
const UNREAD_MS = 10_000;

export default {
  work: '200 downloads of 40 MB that nobody reads',
  async prepare({ cluster, scaled, defer }) {
    await pushFile(`${cluster.url}/large.git`, 'refs/heads/main', randomBytes(FILE_BYTES));
    const begin = async () => {
      const options = { headers: SIGNED_IN, agent: false };
      const sent = get(`${cluster.url}/api/v1/repos/large/raw?path=file`, options);
      defer(() => sent.destroy());
      const [response] = await once(sent, 'response');
      if (response.statusCode !== 200) throw new Error(`a download was answered with ${response.statusCode}`);
      return response.on('error', () => {});
    };
    return async () => {
      const responses = await Promise.all(Array.from({ length: scaled(200) }, begin));
      await sleep(UNREAD_MS);
      const { length } = Buffer.concat(await responses.pop().toArray());
      if (length !== FILE_BYTES) throw new Error(`a download has ${length} of ${FILE_BYTES} bytes`);
      for (const response of responses) response.destroy();
      return 'all begun, and one read to its end';
    };
  },
};

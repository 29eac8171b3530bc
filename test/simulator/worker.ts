import { parentPort, workerData } from 'node:worker_threads';
import { prepare } from './run.js';

const { runMany } = prepare(workerData);
parentPort?.on('message', async ({ from, count }) => parentPort?.postMessage(await runMany(from, count)));

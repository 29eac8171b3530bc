/** A stream's large JSON messages travel in parts, so that neither process blocks while it writes or parses them. */

import { addPart, partsOf } from '../common/json-parts.js';
import { Slices } from '../common/slices.js';
import { MessagePart } from './wire.js';

/** No other large message may be sent on the stream until this has ended. */
export async function sendInParts(message: unknown, send: (part: MessagePart) => Promise<void>): Promise<void> {
  const slices = new Slices();
  for (const part of partsOf(message)) {
    await send(new MessagePart(part));
    if (slices.due) await slices.pause();
  }
  await send(new MessagePart(null));
}

/** Puts one stream's messages together again. */
export class PartJoiner {
  #whole: { value?: unknown } = {};

  /** Returns the message that is complete now, if there is one. */
  take(received: { message: unknown }): { message: unknown } | undefined {
    if (!(received.message instanceof MessagePart)) return received;
    const { part } = received.message;
    if (part) return void addPart(this.#whole, part);
    const message = this.#whole.value;
    this.#whole = {};
    return { message };
  }
}

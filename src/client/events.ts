import type { FeedEvent, FeedPage, FeedQuery } from '../api/events.js';
import { Calls, type ListOptions, WAIT_SECONDS } from './calls.js';
import { Listing } from './listing.js';

export class EventMethods extends Calls {
  /** Lists the writes to all repositories with a prefix. `wait` is how many seconds to wait for a first event. */
  events(query: FeedQuery & { wait?: number } & ListOptions = {}): Listing<FeedPage, 'events'> {
    // Only the first page waits, so that events which have been read are not held back.
    const read = (cursor: string | undefined): Promise<FeedPage> =>
      this.callGet('/events', cursor === undefined ? query : ({ ...query, cursor, wait: undefined } as ListOptions));
    return new Listing('events', read, ['resume']);
  }

  /**
   * Yields the events after a page's `resume` cursor as they happen, by default from now on. `onPage` is called once a
   * page's events have been consumed, which is the time to save its `resume`. It throws `feed_gap` rather than skip.
   */
  async *followEvents({
    cursor,
    from = 'now',
    onPage,
    ...query
  }: FeedQuery & { onPage?(page: FeedPage): unknown } & ListOptions = {}): AsyncGenerator<FeedEvent> {
    for (;;) {
      // The first request does not wait. If it broke while it waited, its retry would start at a later present.
      const position: object = cursor === undefined ? { from } : { cursor, wait: WAIT_SECONDS };
      const page: FeedPage = await this.callGet('/events', { ...query, ...position });
      yield* page.events;
      await onPage?.(page);
      cursor = page.resume;
    }
  }
}

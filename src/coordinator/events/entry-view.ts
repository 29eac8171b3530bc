import type { LogEntryView } from '../../api/types.js';
import { refField, shortBranchName } from '../../git/ref-name.js';
import type { LogFragment } from '../../store/log-reader.js';
import type { LogHeader } from '../../store/store.js';

/** Yields an entry as the API shows it, in fragments for `stringifyFragments`. */
export async function* entryView(
  repoId: string,
  { generation, index, time }: LogHeader,
  fragments: AsyncIterable<LogFragment>,
): AsyncGenerator<Partial<LogEntryView>> {
  yield { repoId, generation, index, time: new Date(time).toISOString() };
  let defaultBranch: string | undefined;
  for await (const { head, forwarded, updateCount, ...same } of fragments) {
    if (head !== undefined) defaultBranch = shortBranchName(head);
    yield {
      ...same,
      updates: same.updates?.map(({ ref, old, new: value }) => ({ ...refField(ref), old, new: value })),
    };
  }
  // This comes last, since the fragment that has `head` may end in the middle of a list.
  yield { defaultBranch };
}

/** Like `entryView`, with `repo` as the repository's name. If the entry sets any other name, that name is left out. */
export async function* eventView(
  repoId: string,
  repo: string,
  header: LogHeader,
  fragments: AsyncIterable<LogFragment>,
): AsyncGenerator<Partial<LogEntryView & { repo: string }>> {
  for await (const part of entryView(repoId, header, fragments))
    yield part.name === undefined || part.name === repo ? part : { ...part, name: undefined };
  yield { repo };
}

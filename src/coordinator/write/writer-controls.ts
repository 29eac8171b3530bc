import type { RepositoryRecord } from '../../store/records.js';
import type { Writer } from './writer.js';

/** A writer without its ways to take a write, which only admission may use. */
type WriterControl = Omit<Writer, 'submit' | 'runRound'>;

/** How the layers above the coordinator see `Writers`. */
export interface WriterControls {
  of(record: RepositoryRecord): WriterControl;
  get(repo: string): WriterControl | undefined;
  values(): Iterable<WriterControl>;
}

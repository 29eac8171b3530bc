import type { CoordinatorView } from '../../api/cluster.js';
import type { Store } from '../../store/store.js';
import type { SpoolFolder } from '../objects/spool-folder.js';

export interface OwnProblemDeps {
  store: Store;
  spoolFolder: Pick<SpoolFolder, 'problem'>;
}

/** The problems that this coordinator may have while the others do not. */
export function ownProblems({
  store,
  spoolFolder,
}: OwnProblemDeps): Pick<CoordinatorView, 'storeProblem' | 'spoolProblem'> {
  return { storeProblem: storeProblemOf(store), spoolProblem: spoolFolder.problem };
}

export function storeProblemOf({ writeProblem }: Store): string | undefined {
  return writeProblem && `the store takes no writes: ${writeProblem}`;
}

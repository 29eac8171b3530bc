import { VotingError } from 'comitia/voting';

/** Returns a function that tells what has become of a vote so far, in the model's terms. */
export function watch(vote) {
  let result = { waiting: true };
  vote.then(
    (committed) => {
      result = { committed };
    },
    (error) => {
      result = error instanceof VotingError ? { error: error.code, subtransaction: error.subtransaction } : { error };
    },
  );
  return () => result;
}

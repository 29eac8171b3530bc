/** Loaded into a coordinator with `--import`. It gives the rounds of repositories with these names a bug each. */

import { Round } from '../../dist/coordinator/write/round.js';

const { precommit, commit } = Round.prototype;
const hasBug = (round, name) => round.trace.view().repo === name && round.trace.view().writes[0].type === 'refs';

Round.prototype.precommit = async function () {
  return hasBug(this, 'decides-early') || precommit.call(this);
};

Round.prototype.commit = async function () {
  const committed = commit.call(this);
  if (hasBug(this, 'aborts-late')) this.end('aborted');
  return hasBug(this, 'answers-early') || committed;
};

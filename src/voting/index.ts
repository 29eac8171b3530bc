export {
  type Outcome,
  type SubtransactionView,
  Transaction,
  type TransactionOptions,
  type Voter,
} from './transaction.js';
export { VotingError, type VotingErrorCode } from './voting-error.js';

import type { RequestBodies } from '../coordinator/objects/request-bodies.js';
import type { BackupDeps } from '../operations/backup.js';
import type { ContentReadDeps } from '../operations/content/reads.js';
import type { ContentWriteDeps } from '../operations/content/writes.js';
import type { CredentialDeps } from '../operations/credentials.js';
import type { DeletedRepositoryDeps } from '../operations/deleted.js';
import type { FeedDeps } from '../operations/feed/read.js';
import type { IssuerDeps } from '../operations/issuers.js';
import type { LfsDeps } from '../operations/lfs/batch.js';
import type { LfsPruneDeps } from '../operations/lfs/prune.js';
import type { LogDeps } from '../operations/log.js';
import type { MembershipDeps } from '../operations/membership.js';
import type { MirrorDeps } from '../operations/mirror.js';
import type { SavedMirrorDeps } from '../operations/mirrors/saved.js';
import type { OptimizeDeps } from '../operations/optimize.js';
import type { PolicyDeps } from '../operations/policies.js';
import type { ProtectionDeps } from '../operations/protections.js';
import type { RecentDeps } from '../operations/recent.js';
import type { RecoveryDeps } from '../operations/recovery.js';
import type { VisibilityDeps } from '../operations/visibility.js';

/** What the routes of the JSON API use. Together they offer nearly every operation. */
export interface ApiDeps
  extends BackupDeps,
    ContentReadDeps,
    ContentWriteDeps,
    CredentialDeps,
    DeletedRepositoryDeps,
    FeedDeps,
    LfsPruneDeps,
    LfsDeps,
    IssuerDeps,
    LogDeps,
    MembershipDeps,
    MirrorDeps,
    OptimizeDeps,
    PolicyDeps,
    ProtectionDeps,
    VisibilityDeps,
    RecentDeps,
    SavedMirrorDeps,
    RecoveryDeps {
  bodies: RequestBodies;
  checkReady(): Promise<void>;
}

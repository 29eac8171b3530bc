export const TOKEN = 'test-admin-token-0123456789';
export const GITALY_TOKEN = 'test-gitaly-token-0123456789';
export const SECRET = 'test-cluster-secret-0123456789';

import { refFromText } from '../git/ref-name.js';
import { invalid } from './requests.js';

export interface GitConfig {
  hideFromFetch: string[];
  hideFromPush: string[];
  maxPackBytes?: number;
  allowFilter?: boolean;
  allowAnySha1InWant?: boolean;
}

/** GitLab's internal refs. It writes them through the ref methods, and no push may. */
const HIDDEN_REFS = ['refs/keep-around/', 'refs/remotes/', 'refs/tmp/'];
const READ_ONLY_REFS = ['refs/environments/', 'refs/merge-requests/', 'refs/pipelines/'];

/** The rules become arguments of Git, and the operating system limits the size of a command line. */
const MAX_RULES = 256;
const MAX_RULE_BYTES = 1024;

/**
 * Parses the supported settings, which are written as for `git -c`. Any other setting is ignored, and never reaches
 * Git.
 */
export function parseGitConfig(options: string[]): GitConfig {
  const config: GitConfig = { hideFromFetch: [], hideFromPush: [] };
  for (const option of options) {
    const [, key = '', value] = /^([^=]*)(?:=(.*))?$/s.exec(option) ?? [];
    switch (key.toLowerCase()) {
      case 'transfer.hiderefs':
        config.hideFromFetch.push(toRule(key, value));
        config.hideFromPush.push(toRule(key, value));
        break;
      case 'uploadpack.hiderefs':
        config.hideFromFetch.push(toRule(key, value));
        break;
      case 'receive.maxinputsize':
        // To Git, zero means no limit.
        config.maxPackBytes = toSize(key, value) || undefined;
        break;
      case 'uploadpack.allowfilter':
        config.allowFilter = toBoolean(key, value);
        break;
      case 'uploadpack.allowanysha1inwant':
        config.allowAnySha1InWant = toBoolean(key, value);
        break;
    }
    if (config.hideFromFetch.length > MAX_RULES) throw invalid(`hideRefs has over ${MAX_RULES} values`);
  }
  // The last rule that matches wins. So `!` can show internal refs to a fetch, as in Gitaly, but never to a push.
  config.hideFromFetch.unshift(...HIDDEN_REFS);
  config.hideFromPush.push(...HIDDEN_REFS, ...READ_ONLY_REFS);
  return config;
}

function toRule(key: string, value = ''): string {
  const rule = refFromText(value);
  if (rule === '' || rule.length > MAX_RULE_BYTES || /\p{Cc}/u.test(value))
    throw invalid(`${key} needs the start of a ref name`);
  return rule;
}

function toSize(key: string, value = ''): number {
  const [, digits, unit = ''] = /^(\d+)([kmg]?)$/.exec(value.toLowerCase()) ?? [];
  if (!digits) throw invalid(`${key} needs a number of bytes, which may end in k, m or g`);
  return Number(digits) * 1024 ** ['', 'k', 'm', 'g'].indexOf(unit);
}

function toBoolean(key: string, value = 'true'): boolean {
  if (/^(true|yes|on|0*[1-9]\d*)$/i.test(value)) return true;
  if (/^(false|no|off|0*)$/i.test(value)) return false;
  throw invalid(`${key} needs true or false`);
}

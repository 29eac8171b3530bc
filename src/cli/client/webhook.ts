import type { Command } from 'commander';
import { WEBHOOK_TYPES, type WebhookType } from '../../api/webhooks.js';
import { findSecret } from '../config/secrets.js';
import { parseGiven } from '../config/settings.js';
import { oneOf } from '../config/values.js';
import { printLine, printNotice, printTable } from '../output.js';
import { type ReadFlags, readCommand, repeatable, show, type WriteFlags, writeCommand } from './command.js';
import { connect } from './connect.js';

interface AddFlags extends WriteFlags {
  repo: string[];
  type?: WebhookType[];
  ref?: string[];
}

export function addWebhookCommands(program: Command): void {
  const group = program.command('webhook').description('add, list and remove webhooks');

  writeCommand(group, 'add', 'post writes to a URL, signed with COMITIA_WEBHOOK_SECRET (or its _FILE) or a new secret')
    .argument('<url>', 'an http:// or https:// URL')
    .addOption(
      repeatable('--repo <glob>', "whose writes: a name, a glob such as 'team/**', or id:ID").makeOptionMandatory(),
    )
    .option(
      '--type <type>',
      'only the writes of this type, such as push or delete (repeatable)',
      (type, earlier: WebhookType[] = []) => [...earlier, parseGiven(oneOf(...WEBHOOK_TYPES), type, '--type')],
    )
    .addOption(repeatable('--ref <glob>', "only the writes to these refs, such as 'refs/tags/**'"))
    .action(async (url: string, flags: AddFlags) => {
      const given = findSecret('COMITIA_WEBHOOK_SECRET')?.lines[0];
      const client = await connect(flags);
      const wanted = { url, repos: flags.repo, types: flags.type, refs: flags.ref, secret: given };
      show(flags, await client.addWebhook(wanted, flags), ({ id, secret }) => {
        const form = given === undefined ? '' : ', in the form that Standard Webhooks libraries take,';
        printNotice(`Added the webhook ${id}.${secret ? ` Its secret${form} is shown only this once.` : ''}`);
        // The secret is alone on standard output, so that $(comitia webhook add ...) works.
        if (secret) printLine(secret);
      });
    });

  readCommand(group, 'list', 'list webhooks, and what waits for each').action(async (flags: ReadFlags) => {
    const client = await connect(flags);
    show(flags, await client.webhooks(), ({ webhooks }) =>
      printTable([
        ['ID', 'URL', 'REPOSITORIES', 'PENDING', 'SINCE', 'TYPES', 'REFS', 'OWNER', 'FAILURE'],
        ...webhooks.map((each) => [
          each.id,
          each.url,
          each.repos.join(' '),
          each.pending,
          each.pendingSince,
          each.types?.join(' '),
          each.refs?.join(' '),
          each.owner,
          each.failure,
        ]),
      ]),
    );
  });

  writeCommand(group, 'remove', 'remove a webhook, and drop what waits for it')
    .argument('<id>')
    .action(async (id: string, flags: WriteFlags) => {
      const client = await connect(flags);
      show(flags, await client.removeWebhook(id, flags), () => printLine(`Removed the webhook ${id}.`));
    });
}

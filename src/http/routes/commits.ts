import { z } from 'zod';
import { refFromText } from '../../git/ref-name.js';
import { commitFiles, type FileEdit, MAX_FILES, mergeBranch, tooManyFiles } from '../../operations/content/writes.js';
import { parseBranch } from '../../operations/names.js';
import { route } from '../route.js';
import { text, writeAnswer } from '../schemas.js';
import { pathFields, pathOf } from './content.js';

function isOne(...values: unknown[]): boolean {
  return values.filter((value) => value !== undefined).length === 1;
}

/** Checked by a round trip, because a regular expression for base64 overflows the stack on a large file. */
const base64 = z
  .string()
  .refine((value) => Buffer.from(value, 'base64').toString('base64') === value, 'must be base64, with its padding');

const file = z
  .strictObject({
    ...pathFields,
    content: text.optional(),
    contentBase64: base64.optional(),
    delete: z.literal(true).optional().describe('Deletes the file, or the whole folder.'),
    mode: z.enum(['100644', '100755', '120000']).optional().describe('By default an executable stays one.'),
  })
  .refine((each) => isOne(each.path, each.pathBase64), 'give either path or pathBase64')
  .refine(
    (each) => isOne(each.content, each.contentBase64, each.delete),
    'give one of content, contentBase64 and delete',
  )
  .refine((each) => !(each.delete && each.mode), 'a deletion has no mode');

function editOf({ content, contentBase64, mode, ...rest }: z.output<typeof file>): FileEdit {
  const path = pathOf(rest);
  if (content !== undefined) return { path, mode, content: Buffer.from(content) };
  return contentBase64 === undefined ? { path } : { path, mode, content: Buffer.from(contentBase64, 'base64') };
}

const onBranch = {
  branch: text,
  author: z.strictObject({ name: text, email: text }),
  parent: text.optional().describe('The object ID that the branch must have. All zeros means that it must not exist.'),
};
const revision = text.transform(refFromText);

export const commitRoutes = [
  route({
    name: 'commit',
    method: 'POST',
    path: '/repos/:repo/commits',
    summary: 'Commit changes to files',
    access: 'write',
    body: z.strictObject({
      ...onBranch,
      message: text,
      from: revision.optional().describe('Where the branch starts, if it does not exist.'),
      files: z.array(file),
    }),
    screen(body) {
      const { files } = Object(body);
      if (Array.isArray(files) && files.length > MAX_FILES) throw tooManyFiles();
    },
    status: 201,
    answer: writeAnswer.extend({ commit: z.string() }),
    handle({ deps, repo, body, caller }) {
      const branch = parseBranch(body.branch, deps.limits);
      return commitFiles(deps, repo, { ...body, branch, files: body.files.map(editOf) }, caller);
    },
  }),
  route({
    name: 'merge',
    method: 'POST',
    path: '/repos/:repo/merges',
    summary: 'Merge a commit into a branch, by fast-forward where that is possible',
    access: 'write',
    body: z.strictObject({ ...onBranch, from: revision, message: text.optional() }),
    answer: writeAnswer
      .partial({ transaction: true })
      .extend({ commit: z.string(), result: z.enum(['merged', 'fast_forward', 'up_to_date']) }),
    handle({ deps, repo, body, caller }) {
      const branch = parseBranch(body.branch, deps.limits);
      return mergeBranch(deps, repo, { ...body, branch }, caller);
    },
  }),
];

import { z } from 'zod';
import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { refFromText } from '../../git/ref-name.js';
import { commitFiles, type FileEdit, MAX_FILES, mergeBranch, tooManyFiles } from '../../operations/content/writes.js';
import { parseBranch } from '../../operations/names.js';
import { route } from '../route.js';
import { longText, text, writeAnswer } from '../schemas.js';
import { pathFields, pathOf } from './content.js';

function isOne(...values: unknown[]): boolean {
  return values.filter((value) => value !== undefined).length === 1;
}

const file = z
  .strictObject({
    ...pathFields,
    content: longText.optional(),
    contentBase64: longText.optional(),
    delete: z.literal(true).optional().describe('Deletes the file, or the whole folder.'),
    mode: z.enum(['100644', '100755', '120000']).optional().describe('By default an executable stays one.'),
  })
  .refine((each) => isOne(each.path, each.pathBase64), 'give either path or pathBase64')
  .refine(
    (each) => isOne(each.content, each.contentBase64, each.delete),
    'give one of content, contentBase64 and delete',
  )
  .refine((each) => !(each.delete && each.mode), 'a deletion has no mode');

/** Base64 is checked here, and not by the schema, because a large file must be checked in slices. */
async function editsOf(files: z.output<typeof file>[]): Promise<FileEdit[]> {
  const slices = new Slices();
  const edits: FileEdit[] = [];
  for (const [index, each] of files.entries()) {
    const content = each.contentBase64 ? await each.contentBase64.takeBase64(slices) : each.content?.chunks;
    if (each.contentBase64 && !content)
      throw new ComitiaError('invalid', `files.${index}.contentBase64: must be base64, with its padding`);
    edits.push({ path: pathOf(each), mode: each.mode, content });
    if (slices.due) await slices.pause();
  }
  return edits;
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
    longTexts: ['content', 'contentBase64'],
    checkCount(count) {
      if (count > MAX_FILES) throw tooManyFiles();
    },
    status: 201,
    answer: writeAnswer.extend({ commit: z.string() }),
    async handle({ deps, repo, body, caller }) {
      const files = await editsOf(body.files);
      const branch = parseBranch(body.branch, deps.limits);
      return commitFiles(deps, repo, { ...body, branch, files }, caller);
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

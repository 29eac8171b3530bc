import { z } from 'zod';
import { MERGE_RESULTS } from '../../api/content.js';
import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { refFromText } from '../../git/ref-name.js';
import { type FileEdit, MAX_FILES, tooManyFiles } from '../../operations/content/file-edits.js';
import { createTag } from '../../operations/content/tags.js';
import { commitFiles, type MergeRequest, mergeBranch } from '../../operations/content/writes.js';
import { parseBranch } from '../../operations/names.js';
import { type Context, route } from '../route.js';
import { longText, text, writeAnswer } from '../schemas.js';
import { pathFields, pathOf } from './content.js';

function countOf(...values: unknown[]): number {
  return values.filter((value) => value !== undefined).length;
}

const fileFields = z.strictObject({
  ...pathFields,
  content: longText.optional(),
  contentBase64: longText.optional(),
  delete: z.literal(true).optional().describe('Deletes the file, or the whole folder.'),
  moveFrom: text.optional().describe('Moves this file or folder to `path`. A file may get new content too.'),
  moveFromBase64: z.base64().optional(),
  mode: z.enum(['100644', '100755', '120000']).optional().describe('By default an executable stays one.'),
});
const resolutionFields = fileFields.extend({
  take: z.enum(['base', 'ours', 'theirs']).optional().describe("Resolves a conflict with that side's file."),
  commit: z
    .string()
    .regex(/^[0-9a-f]{40,64}$/, 'must be a full object ID')
    .optional(),
});
type Change = z.output<typeof resolutionFields>;

function checked<Schema extends z.ZodType<Change>>(schema: Schema, actions: string): Schema {
  const hasOneAction = (each: Change): boolean => {
    const [contents, moves] = [countOf(each.content, each.contentBase64), countOf(each.moveFrom, each.moveFromBase64)];
    return Math.max(contents, moves) + countOf(each.delete, each.take) === 1;
  };
  return schema
    .refine((each) => countOf(each.path, each.pathBase64) === 1, 'give either path or pathBase64')
    .refine(hasOneAction, `give one of ${actions}, or give moveFrom`)
    .refine((each) => !(each.delete && each.mode), 'a deletion has no mode')
    .refine((each) => !(each.take && each.mode), 'a side has its own mode');
}

/** Base64 is checked here, and not by the schema, because a large file must be checked in slices. */
async function editsOf(field: string, files: Change[]): Promise<FileEdit[]> {
  const slices = new Slices();
  const edits: FileEdit[] = [];
  for (const [index, each] of files.entries()) {
    const content = each.contentBase64 ? await each.contentBase64.takeBase64(slices) : each.content?.chunks;
    if (each.contentBase64 && !content)
      throw new ComitiaError('invalid', `${field}.${index}.contentBase64: must be base64, with its padding`);
    const edit: FileEdit = { path: pathOf(each), mode: each.mode, content };
    if (countOf(each.moveFrom, each.moveFromBase64) > 0)
      edit.moveFrom = pathOf({ path: each.moveFrom, pathBase64: each.moveFromBase64 });
    edits.push(each.take || each.commit ? { ...edit, take: each.take, commit: each.commit } : edit);
    if (slices.due) await slices.pause();
  }
  return edits;
}

const signature = z.strictObject({
  name: text,
  email: text,
  date: z.iso.datetime({ offset: true, error: 'must be a time such as 2030-01-31T12:00:00+01:00' }).optional(),
});
const onBranch = {
  branch: text,
  author: signature,
  committer: signature.optional().describe('By default the author, at the present time.'),
  parent: text.optional().describe('The object ID that the branch must have. All zeros means that it must not exist.'),
};
const revision = text.transform(refFromText);
const merging = z.strictObject({
  ...onBranch,
  message: text.optional(),
  dryRun: z.boolean().optional().describe('Answers as the write would, and changes nothing.'),
  resolutions: z.array(checked(resolutionFields, 'content, contentBase64, delete and take')).optional(),
});
const fromRepo = text.optional().describe('The repository that has the revision, if that is another one.');
const oneCommit = merging.extend({
  commit: revision,
  mainline: z.int().min(1).optional().describe('For a merge commit, the parent that its changes are taken against.'),
});

const withFiles = {
  method: 'POST' as const,
  access: 'write' as const,
  longTexts: ['content', 'contentBase64'],
  checkCount(count: number): void {
    if (count > MAX_FILES) throw tooManyFiles();
  },
};
const mergeAnswer = writeAnswer.partial({ transaction: true }).extend({
  commit: z.string(),
  result: z.enum(MERGE_RESULTS),
  tree: z.string().optional().describe('After a dry run, the tree that the branch would have.'),
});

async function merge(
  { deps, repo, body, caller }: Context<undefined, z.output<typeof merging>>,
  what: Pick<MergeRequest, 'from' | 'strategy'>,
) {
  const resolutions = body.resolutions && (await editsOf('resolutions', body.resolutions));
  return mergeBranch(
    deps,
    repo,
    { ...body, ...what, branch: parseBranch(body.branch, deps.limits), resolutions },
    caller,
  );
}

export const commitRoutes = [
  route({
    ...withFiles,
    name: 'commit',
    path: '/repos/:repo/commits',
    summary: 'Commit changes to files',
    body: z.strictObject({
      ...onBranch,
      message: text,
      from: revision.optional().describe('Where the branch starts, if it does not exist.'),
      files: z.array(checked(fileFields, 'content, contentBase64 and delete')),
    }),
    status: 201,
    answer: writeAnswer.extend({ commit: z.string() }),
    async handle({ deps, repo, body, caller }) {
      const files = await editsOf('files', body.files);
      const branch = parseBranch(body.branch, deps.limits);
      return commitFiles(deps, repo, { ...body, branch, files }, caller);
    },
  }),
  route({
    ...withFiles,
    name: 'merge',
    path: '/repos/:repo/merges',
    summary: 'Merge, squash or rebase a commit onto a branch',
    body: merging.extend({
      from: revision,
      fromRepo,
      strategy: z.enum(['merge', 'squash', 'rebase', 'fast-forward-only']).optional(),
    }),
    answer: mergeAnswer,
    handle: (context) => merge(context, { from: context.body.from }),
  }),
  route({
    ...withFiles,
    name: 'revert',
    path: '/repos/:repo/reverts',
    summary: "Undo a commit's changes on a branch",
    body: oneCommit,
    answer: mergeAnswer,
    handle: (context) => merge(context, { from: context.body.commit, strategy: 'revert' }),
  }),
  route({
    ...withFiles,
    name: 'cherryPick',
    path: '/repos/:repo/cherry-picks',
    summary: "Apply a commit's changes to a branch",
    body: oneCommit.extend({ fromRepo }),
    answer: mergeAnswer,
    handle: (context) => merge(context, { from: context.body.commit, strategy: 'cherry-pick' }),
  }),
  route({
    name: 'createTag',
    method: 'POST',
    path: '/repos/:repo/tags',
    summary: 'Make an annotated tag',
    access: 'write',
    body: z.strictObject({
      name: text,
      target: text.describe('The revision to tag.'),
      message: text,
      tagger: signature,
    }),
    status: 201,
    answer: writeAnswer.extend({ tag: z.string(), commit: z.string() }),
    handle: ({ deps, repo, body, caller }) => createTag(deps, repo, body, caller),
  }),
];

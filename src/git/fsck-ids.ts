/** Git's fsck message IDs. Git ignores their case, and exits on an ID that it does not know or may not ignore. */

/** The IDs of Git 2.39 to 2.56. They are listed here because a coordinator's machine need not have Git. */
const IGNORABLE = `
  badDate badDateOverflow badEmail badFilemode badGpgsig badHeadTarget badHeaderContinuation badName badObjectSha1
  badPackedRefEntry badPackedRefHeader badParentSha1 badRefContent badRefFiletype badRefName badRefOid
  badReferentName badReftableTableName badTagName badTimezone badTree badTreeSha1 badType duplicateEntries emptyName
  emptyPackedRefsFile extraHeaderEntry fullPathname gitattributesBlob gitattributesLarge gitattributesLineLength
  gitattributesMissing gitattributesSymlink gitignoreSymlink gitmodulesBlob gitmodulesLarge gitmodulesMissing
  gitmodulesName gitmodulesParse gitmodulesPath gitmodulesSymlink gitmodulesUpdate gitmodulesUrl hasDot hasDotdot
  hasDotgit largePathname mailmapSymlink missingAuthor missingCommitter missingEmail missingNameBeforeEmail
  missingObject missingSpaceBeforeDate missingSpaceBeforeEmail missingTag missingTagEntry missingTaggerEntry
  missingTree missingType missingTypeEntry multipleAuthors nulInCommit nullSha1 packedRefEntryNotTerminated
  packedRefUnsorted refMissingNewline symlinkRef symrefTargetIsNotARef trailingRefContent treeNotSorted unknownType
  zeroPaddedDate zeroPaddedFilemode
`
  .toLowerCase()
  .match(/\w+/g) as string[];

const FATAL = ['nulinheader', 'unterminatedheader'];

/** Throws unless some supported Git can be told to ignore this fault. */
export function parseFsckId(text: string): string {
  const id = text.toLowerCase();
  if (id.includes(',')) throw new Error('give one ID, and repeat the option for each of the others');
  if (!/^[a-z0-9]+$/.test(id)) throw new Error('expected a Git fsck message ID, of letters and digits only');
  if (FATAL.includes(id)) throw new Error('Git never allows this fault, since it cannot parse such an object');
  if (!IGNORABLE.includes(id)) throw new Error('Git has no such fsck message ID: git help fsck lists them');
  return text;
}

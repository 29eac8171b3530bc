import { extensionOf, nameOf, type Path } from './paths.js';

/** The names and extensions that highlight.js does not know as aliases. */
const LANGUAGES: [RegExp, string][] = [
  [/^(docker|container)file(\.|$)/, 'dockerfile'],
  [/^(gnu)?makefile(\.|$)/, 'makefile'],
  [/^cmakelists\.txt$/, 'cmake'],
  [/^(gem|rake|vagrant|pod)file$|\.rake$/, 'ruby'],
  [/^jenkinsfile$|\.gradle$/, 'groovy'],
  [/^\.(gitmodules|gitconfig|editorconfig|npmrc|lfsconfig)$|^cargo\.lock$|\.(cfg|service)$/, 'ini'],
  [/^\.(bash|zsh)\w+$|^\.env(\.|$)/, 'bash'],
  [/^nginx.*\.conf$/, 'nginx'],
  [/\.(vue|svelte|htm|csproj)$/, 'xml'],
  [/\.(pyi|bzl)$/, 'python'],
  [/\.(ipynb|jsonl)$/, 'json'],
  [/\.m$/, 'objectivec'],
  [/\.jl$/, 'julia'],
];

/** The languages that a file may be in, the likeliest first. A script without an extension names its interpreter. */
export function languagesOf(path: Path, firstLine = ''): string[] {
  const name = nameOf(path).toLowerCase();
  const [, interpreter] = /^#!\S*\/(?:env +(?:-S +)?)?([a-z]+)/.exec(firstLine.slice(0, 200)) ?? [];
  const byName = LANGUAGES.find(([pattern]) => pattern.test(name))?.[1];
  return [byName, extensionOf(path), interpreter === 'node' ? 'javascript' : interpreter].flatMap((each) => each || []);
}

export function isMarkdown(path: Path): boolean {
  return ['md', 'markdown', 'mdown', 'mkd'].includes(extensionOf(path));
}

/** What the page and its worker say to each other. */

/** A run of text, and the class that colours it. */
export type Token = [text: string, className: string];

/** Sanitised HTML. The page builds it element by element, and never parses markup. */
export type Markup = string | MarkupElement;

export interface MarkupElement {
  tag: string;
  /** `href`, `src`, `id`, `name` and `language` are still as the author wrote them. */
  attributes: Record<string, string>;
  children: Markup[];
}

/** A job gives undefined if it cannot be done within its bounds. */
export interface Jobs {
  highlight(input: { lines: string[]; languages: string[] }): Token[][] | undefined;
  markdown(text: string): Markup[] | undefined;
  countSvgElements(text: string): number;
}

export type Input<Name extends keyof Jobs> = Parameters<Jobs[Name]>[0];

export interface Request {
  name: keyof Jobs;
  input: unknown;
}

/** `started` comes first, once the job's libraries have loaded. */
export type Reply = 'started' | { output: unknown };

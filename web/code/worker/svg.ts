/**
 * A browser runs no script in an SVG image and loads nothing for it, but it lays the image out on the page's thread.
 * A few elements that refer to each other can stand for billions, so an image is measured before it is shown.
 */

import { parseXml, XmlElement } from '../../vendor/xml.js';

/** The elements whose content is drawn anew for each element that a style sheet applies them to. */
const REPEATED = /(^|:)(pattern|mask|marker)$/;

const childrenOf = (element: XmlElement): XmlElement[] => element.children.filter((each) => each instanceof XmlElement);

function idsIn(css: string): string[] {
  // An escape could hide a reference.
  if (/\\/.test(css) && css.includes('(')) throw new SyntaxError('an escape in a style');
  return Array.from(css.matchAll(/url\(\s*["']?\s*#([^"')\s]+)/gi), ([, id = '']) => decodeURIComponent(id));
}

function referencesOf({ name, attributes }: XmlElement): string[] {
  const { attributeName: animated, from, to, values } = attributes;
  if (animated && /href|url\(|\\/i.test([animated, from, to, values].join()))
    throw new SyntaxError('an animated reference');
  return Object.entries(attributes).flatMap(([attribute, value]) => {
    if (/^\s*data:[^,]*xml/i.test(value)) throw new SyntaxError('an image within the image, which cannot be measured');
    if (/(^|:)href$/.test(attribute) && !/(^|:)a$/.test(name))
      return value.includes('#') ? decodeURIComponent(value.replace(/^[^#]*#/, '').trim()) : [];
    return /^(style|fill|stroke|mask|filter|clip-path|marker.*)$/.test(attribute) ? idsIn(value) : [];
  });
}

/** How many elements the image has once its references are expanded. It throws if that cannot be told. */
export function countSvgElements(text: string): number {
  const { root } = parseXml(text);
  // The parser ignores the declarations in a doctype, which can add elements and attributes.
  if (!root || /<!(ENTITY|ATTLIST)/.test(text)) throw new SyntaxError('a declaration');
  const byId = new Map<string, XmlElement>();
  const styled = new Set<string>();
  const index = (element: XmlElement): void => {
    const { id } = element.attributes;
    if (id !== undefined && !byId.has(id)) byId.set(id, element);
    if (/(^|:)style$/.test(element.name)) for (const each of idsIn(element.text)) styled.add(each);
    childrenOf(element).forEach(index);
  };
  index(root);

  const sizes = new Map<XmlElement, number>();
  const sizeOf = (element: XmlElement): number => {
    const known = sizes.get(element);
    if (known !== undefined) return known;
    const parts = [...childrenOf(element), ...referencesOf(element).flatMap((id) => byId.get(id) ?? [])];
    const size = parts.reduce((sum, part) => sum + sizeOf(part), 1);
    sizes.set(element, size);
    return size;
  };
  const repeated = [...styled].flatMap((id) => byId.get(id) ?? []).filter(({ name }) => REPEATED.test(name));
  return repeated.reduce((product, element) => product * sizeOf(element), sizeOf(root));
}

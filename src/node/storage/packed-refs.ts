import { PACKED_REFS_HEADER, refLine } from '../../git/ref-formats.js';
import type { RefName } from '../../git/ref-name.js';
import { RefMap } from '../../protocol/ref-map.js';

const PIECE_CHARACTERS = 256 * 1024;

/** Yields the text of a `packed-refs` file in pieces, so that other work runs while each piece is written. */
export async function* packedRefsPieces(refs: Iterable<[RefName, string]>): AsyncGenerator<string> {
  let text = PACKED_REFS_HEADER;
  for (const ref of await RefMap.of(refs)) {
    text += refLine(ref);
    if (text.length < PIECE_CHARACTERS) continue;
    yield text;
    text = '';
  }
  yield text;
}

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

/** The largest binary unit that `bytes` fills, and the number of bytes in that unit. */
export function unitFor(bytes: number): { unit: string; bytesPerUnit: number } {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return { unit: UNITS[power] ?? '', bytesPerUnit: 1024 ** power };
}

export function formatSize(bytes: number): string {
  const { unit, bytesPerUnit } = unitFor(bytes);
  return `${Number((bytes / bytesPerUnit).toFixed(1))} ${unit}`;
}

const MAX_LABEL_LENGTH = 40;
const HEAD_LENGTH = 10;
const CONTEXT_LENGTH = 12;

interface NamedItem {
  id: string;
  name: string;
  /** The server's name for the item that is unique within its project. */
  label?: string;
}

function getCommonPrefixLength(first: string, second: string): number {
  let length = 0;
  while (length < first.length && first[length] === second[length]) length++;
  return length;
}

/** Elide the part of a long `label` that it shares with `otherLabels`, so that the rest is visible. */
function elideCommonPrefix(label: string, otherLabels: readonly string[]): string {
  const sharedLength = Math.max(
    0,
    ...otherLabels.map((other) => getCommonPrefixLength(label, other)),
  );
  const start = sharedLength - CONTEXT_LENGTH;
  if (label.length <= MAX_LABEL_LENGTH || start <= HEAD_LENGTH + 1) return label;
  return `${label.slice(0, HEAD_LENGTH)}…${label.slice(start)}`;
}

/** Convert `items` (newest first) to select options. Duplicate names are numbered by age. */
export function toSelectOptions(items: readonly NamedItem[]) {
  const itemsByName = Map.groupBy(items.toReversed(), ({ name }) => name);
  const labels = items.map((item) => {
    const duplicates = itemsByName.get(item.name) ?? [];
    const suffix = duplicates.length > 1 ? ` (${duplicates.indexOf(item) + 1})` : "";
    return item.label ?? item.name + suffix;
  });
  const elided = labels.map((label, index) => elideCommonPrefix(label, labels.toSpliced(index, 1)));
  const uniqueLabels = new Set(elided).size === items.length ? elided : labels;
  return items.map(({ id }, index) => ({ value: id, label: uniqueLabels[index] as string }));
}

/** Return a CSS width for a select that fits its longest label, up to MAX_LABEL_LENGTH. */
export function getSelectWidth(options: readonly { label: string }[]): string {
  const length = Math.max(16, ...options.map(({ label }) => label.length));
  return `calc(${Math.min(length, MAX_LABEL_LENGTH)}ch + 3rem)`;
}

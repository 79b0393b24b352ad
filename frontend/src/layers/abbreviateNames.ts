const MAX_NAME_LENGTH = 28;
const MIN_SHARED_FRACTION = 0.75;

/**
 * Strip the dot-separated prefixes and suffixes that most names share, such as `resnet.encoder.`
 * and `.convolution`, while any name exceeds MAX_NAME_LENGTH and all stay unique.
 */
export function abbreviateNames(names: readonly string[]): readonly string[] {
  if (names.every(({ length }) => length <= MAX_NAME_LENGTH)) return names;
  // Keep the component before an index: "0.attention" alone is ambiguous.
  for (const pattern of [/^[^.]+\.(?=\D)/, /\.\D[^.]*$/]) {
    const affixes = names.map((name) => pattern.exec(name)?.[0]);
    const commonAffix = affixes.toSorted()[names.length >> 1]; // A majority value is also the median.
    if (
      !commonAffix ||
      affixes.filter((affix) => affix === commonAffix).length < MIN_SHARED_FRACTION * names.length
    )
      continue;
    const abbreviated = names.map((name, index) =>
      affixes[index] === commonAffix ? name.replace(pattern, "") : name,
    );
    if (new Set(abbreviated).size === new Set(names).size) return abbreviateNames(abbreviated);
  }
  return names;
}

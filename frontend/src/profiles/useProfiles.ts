import type { Api } from "../api/client";
import { useItemDetail } from "../api/items";
import { useItems, useProject } from "../project/context";
import { useSearchParameter, useSelectedItem } from "../ui/useSearchParameter";

export type Pattern = Api["SpeedProfile"]["pattern"];

export const PATTERN_LABELS: Record<Pattern, string> = {
  auto: "All methods",
  unstructured: "Unstructured",
  block4: "Blocks of 4",
  "2:4": "2:4",
  structured: "Structured",
};

/**
 * Return the original model's displayed profiles: the one in the URL, or else the newest.
 * A speed-only or loss-only profile is paired with the newest complement of the same pattern.
 */
export function useProfiles() {
  const { model } = useProject();
  const { items, query } = useItems("profile");
  const ready = items.filter((item) => item.ready && item.model_id === model.id);
  const [selectedItem] = useSelectedItem("profile", ready);
  const [speedId] = useSearchParameter("speed");
  const lossItems = ready.filter(({ kind }) => kind !== "speed");
  /** Return the speed profiles that can be planned together with `profile`. */
  const getSpeedItems = (profile: Api["Profile"] | undefined) =>
    ready.filter(({ kind, pattern }) => kind !== "loss" && pattern === profile?.pattern);

  const lossItem =
    lossItems.find((item) => item === selectedItem) ??
    lossItems.find(({ pattern }) => pattern === selectedItem?.pattern) ??
    lossItems[0];
  const speedItems = getSpeedItems(lossItem ?? selectedItem);
  const speedItem =
    speedItems.find(({ id }) => id === speedId) ??
    speedItems.find((item) => item === selectedItem) ??
    speedItems.find((item) => item === lossItem) ??
    speedItems[0];
  const speed = useItemDetail("profile", speedItem).data?.speed;
  const loss = useItemDetail("profile", lossItem).data?.loss;
  return { items, query, lossItems, getSpeedItems, speedItem, lossItem, speed, loss };
}

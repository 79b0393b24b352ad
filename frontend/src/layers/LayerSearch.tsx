import { TextInput } from "@mantine/core";
import { useHotkeys } from "@mantine/hooks";
import { Search } from "lucide-react";
import { useMemo, useRef } from "react";
import { useProject } from "../project/context";
import { useSearchParameter } from "../ui/useSearchParameter";

/** Filter `layers` to those whose name or id contains every word of the search query. */
export function useSearchedLayers<Layer extends { id: string }>(layers: readonly Layer[]) {
  const { getFullLayerName } = useProject();
  const [search] = useSearchParameter("search");
  return useMemo(() => {
    if (!search) return layers;
    const words = search.toLowerCase().split(/\s+/);
    return layers.filter(({ id }) => {
      const text = `${getFullLayerName(id)} ${id}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
  }, [layers, getFullLayerName, search]);
}

export function LayerSearch() {
  const [search, setSearch] = useSearchParameter("search");
  const input = useRef<HTMLInputElement>(null);
  useHotkeys([["/", () => input.current?.focus()]]);
  return (
    <TextInput
      ref={input}
      type="search"
      size="xs"
      w={190}
      aria-label="Search the layers"
      placeholder="Search the layers"
      leftSection={<Search size={14} />}
      defaultValue={search ?? ""}
      onChange={(event) => setSearch(event.target.value || null)}
    />
  );
}

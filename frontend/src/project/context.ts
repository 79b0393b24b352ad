import { useQuery } from "@tanstack/react-query";
import { createContext, use } from "react";
import type { Api } from "../api/client";
import { getItemsQueryOptions, type Item, type ItemKind } from "../api/items";

/** A project with its loaded original model. Project screens render only when it is available. */
export interface ProjectState {
  project: Api["Project"];
  model: Api["Model"];
  summary: Api["ModelSummary"];
  /** Return a layer's PyTorch parameter name if it is known, otherwise its id. */
  getFullLayerName: (id: string) => string;
  /** Return the full name without the affixes that most layers share. */
  getLayerName: (id: string) => string;
}

export const ProjectContext = createContext<ProjectState | null>(null);

export function useProject(): ProjectState {
  return use(ProjectContext) as ProjectState;
}

const NO_ITEMS: never[] = [];

export function useItems<K extends ItemKind>(kind: K) {
  const query = useQuery(getItemsQueryOptions(kind, useProject().project.id));
  const items: Item<K>[] = query.data ?? NO_ITEMS;
  return { items, ready: items.filter((item) => item.ready), query };
}

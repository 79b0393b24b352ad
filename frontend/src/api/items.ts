/**
 * Items are the resources that jobs create. All kinds share list, get, rename and delete routes.
 */

import { queryOptions, useQuery } from "@tanstack/react-query";
import { type Api, client, unwrapResponse } from "./client";

interface ItemSchemas {
  model: [Api["Model"], Api["ModelDetail"]];
  dataset: [Api["Dataset"], Api["DatasetDetail"]];
  profile: [Api["Profile"], Api["ProfileDetail"]];
  benchmark: [Api["BenchmarkItem"], Api["BenchmarkDetail"]];
  check: [Api["CheckItem"], Api["CheckDetail"]];
  compilation: [Api["Compilation"], Api["CompilationDetail"]];
  comparison: [Api["ComparisonItem"], Api["ComparisonDetail"]];
}

export type ItemKind = keyof ItemSchemas;
export type Item<K extends ItemKind = ItemKind> = ItemSchemas[K][0];
export type ItemDetail<K extends ItemKind> = ItemSchemas[K][1];

// openapi-fetch cannot resolve a generic path, so the types of one kind represent all kinds.
const getItemPath = (kind: ItemKind) => `/api/${kind as "check"}s/{item_id}` as const;
const getListPath = (kind: ItemKind) => `/api/projects/{project_id}/${kind as "check"}s` as const;

export const getProjectParams = (id: string) => ({ params: { path: { project_id: id } } });
export const getItemParams = (id: string) => ({ params: { path: { item_id: id } } });

export function getItemsQueryOptions<K extends ItemKind>(kind: K, projectId: string) {
  return queryOptions({
    queryKey: [kind, "list", projectId],
    queryFn: async () =>
      (await unwrapResponse(
        client.GET(getListPath(kind), getProjectParams(projectId)),
      )) as Item<K>[],
  });
}

/** The query for an item with its documents. Only a job changes them, so the key has the job id. */
export function getDetailQueryOptions<K extends ItemKind>(kind: K, item: Item<K> | undefined) {
  return queryOptions({
    queryKey: [kind, item?.id, item?.job.id, item?.job.state === "succeeded"],
    queryFn: async () =>
      (await unwrapResponse(
        client.GET(getItemPath(kind), getItemParams(item?.id ?? "")),
      )) as ItemDetail<K>,
    staleTime: "static",
  });
}

export function useItemDetail<K extends ItemKind>(kind: K, item: Item<K> | undefined) {
  return useQuery({
    ...getDetailQueryOptions(kind, item),
    enabled: item?.ready === true,
    placeholderData: (previous) => (item?.ready && previous?.id === item.id ? previous : undefined),
  });
}

export function renameItem(kind: ItemKind, id: string, name: string) {
  return unwrapResponse(client.PATCH(getItemPath(kind), { ...getItemParams(id), body: { name } }));
}

export function deleteItem(kind: ItemKind, id: string) {
  return unwrapResponse(client.DELETE(getItemPath(kind), getItemParams(id)));
}

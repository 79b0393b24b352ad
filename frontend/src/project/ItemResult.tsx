import type { ReactNode } from "react";
import { type Item, type ItemDetail, type ItemKind, useItemDetail } from "../api/items";
import { JobCard, JobPendingHint } from "../jobs/JobStatus";
import { isActive } from "../jobs/useJobs";
import { QueryBoundary } from "../ui/QueryBoundary";

interface Props<K extends ItemKind> {
  kind: K;
  item: Item<K>;
  children: (detail: ItemDetail<K>) => ReactNode;
}

/** Renders an item's job status until it has succeeded, and `children` once the item is ready. */
export function ItemResult<K extends ItemKind>({ kind, item, children }: Props<K>) {
  const detail = useItemDetail(kind, item);
  return (
    <>
      {item.job.state !== "succeeded" && <JobCard job={item.job} />}
      {isActive(item.job) && !item.ready && <JobPendingHint />}
      {item.ready && <QueryBoundary query={detail}>{children}</QueryBoundary>}
    </>
  );
}

import { Skeleton } from "@mantine/core";
import type { ReactNode } from "react";
import { Notice } from "./Notice";

interface Props<Data> {
  query: { data: Data | undefined; error: Error | null };
  height?: number;
  children: (data: Data) => ReactNode;
}

/** Renders a skeleton while `query` loads, its error if it fails, and otherwise `children`. */
export function QueryBoundary<Data>({ query, height = 200, children }: Props<Data>) {
  if (query.data !== undefined) return children(query.data);
  if (query.error) return <Notice kind="error">{query.error.message}</Notice>;
  return <Skeleton height={height} />;
}

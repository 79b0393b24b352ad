import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { isClientError } from "./client";

/**
 * Fetch the response to a rapidly changing `request`. At most one request is in flight; when it
 * settles, only the latest pending one is sent. `data` keeps the last successful response.
 */
export function useLatestQuery<Request, Response>(
  name: string,
  request: Request,
  fetchResponse: (request: Request) => Promise<Response>,
) {
  const latestKey = JSON.stringify(request);
  const [activeKey, setActiveKey] = useState(latestKey);
  const query = useQuery({
    queryKey: [name, activeKey],
    queryFn: () => fetchResponse(JSON.parse(activeKey)),
    staleTime: "static",
    gcTime: 10_000,
    // A 4xx response is final for this request. Any other failure is retried until it succeeds.
    refetchInterval: ({ state }) => state.error !== null && !isClientError(state.error) && 1000,
    structuralSharing: false,
  });
  if (activeKey !== latestKey && !query.isPending) setActiveKey(latestKey);

  const [settled, setSettled] = useState<{ data?: Response; error: Error | null }>({ error: null });
  const data = query.data ?? settled.data;
  const error = query.isPending ? settled.error : query.error;
  if (data !== settled.data || error !== settled.error) setSettled({ data, error });
  return { data, error, isCurrent: activeKey === latestKey && query.isSuccess };
}

import { MutationCache, QueryClient } from "@tanstack/react-query";
import { showErrorNotification } from "../ui/showErrorNotification";
import { isClientError } from "./client";

declare module "@tanstack/react-query" {
  interface Register {
    /** `showsError`: the component renders the error inline, so no notification is shown. */
    mutationMeta: { showsError?: boolean };
  }
}

/**
 * Every mutation and job state change invalidates all active list queries, which are small. Large
 * documents are keyed by job id and marked "static", so they are fetched once.
 */
export const queryClient: QueryClient = new QueryClient({
  defaultOptions: {
    queries: {
      staleTime: 30_000,
      networkMode: "always", // A server on localhost is reachable while offline.
      retry: (failureCount, error) => failureCount < 2 && !isClientError(error),
    },
    mutations: { networkMode: "always" },
  },
  mutationCache: new MutationCache({
    onSuccess: () => queryClient.invalidateQueries(),
    onError(error, _variables, _result, mutation) {
      void queryClient.invalidateQueries();
      if (mutation.meta?.showsError) return;
      showErrorNotification(error.message);
    },
  }),
});

import { useCallback } from "react";
import { useSearch } from "wouter";
import { navigate } from "wouter/use-browser-location";

/** Null removes a parameter. */
type ParameterChanges = Record<string, string | null>;

export function applyChanges(
  parameters: URLSearchParams,
  changes: ParameterChanges,
): URLSearchParams {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, value);
  }
  return parameters;
}

export function setSearchParameters(changes: ParameterChanges) {
  const url = new URL(window.location.href);
  applyChanges(url.searchParams, changes);
  navigate(url, { replace: true });
}

/** State stored in the URL's query string, so that a view can be reloaded and shared. */
export function useSearchParameter(name: string) {
  useSearch(); // Subscribe only: its decoded result corrupts values that contain "%".
  const value = new URLSearchParams(window.location.search).get(name);
  const setValue = useCallback(
    (next: string | null) => setSearchParameters({ [name]: next }),
    [name],
  );
  return [value, setValue] as const;
}

/** Return the item whose id is in the search parameter `name`, or else the first, and a setter. */
export function useSelectedItem<Item extends { id: string }>(name: string, items: readonly Item[]) {
  const [id, selectItem] = useSearchParameter(name);
  return [items.find((item) => item.id === id) ?? items[0], selectItem] as const;
}

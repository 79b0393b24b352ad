import { type ComponentType, useEffect, useState } from "react";

/**
 * Create a component whose chunk is loaded on first render, or earlier by `preload`. React's
 * `lazy` suspends for at least 300 ms, even if the chunk is already loaded.
 */
export function createLazyComponent<Props extends object>(
  load: () => Promise<{ default: ComponentType<Props> }>,
) {
  let loadResult: { default: ComponentType<Props> } | Error | undefined;

  async function preload() {
    loadResult = await load().catch((error: Error) => error);
  }

  // biome-ignore lint/correctness/noComponentHookFactories: called at module level only
  function LazyComponent(props: Props) {
    const [loaded, setLoaded] = useState(loadResult);
    useEffect(() => void preload().then(() => setLoaded(loadResult)), []);
    if (loaded instanceof Error) throw loaded;
    return loaded && <loaded.default {...props} />;
  }

  return Object.assign(LazyComponent, { preload });
}

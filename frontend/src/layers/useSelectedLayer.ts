import { flushSync } from "react-dom";
import { setSearchParameters, useSearchParameter } from "../ui/useSearchParameter";

/** Select `layer` and compensate the scroll position for the reflow that the side panel causes. */
function selectLayer(layer: string | null) {
  const hoveredSection = [...document.querySelectorAll("main section:hover")].at(-1);
  const getTop = () => hoveredSection?.getBoundingClientRect().top ?? 0;
  const previousTop = getTop();
  flushSync(() => setSearchParameters({ layer }));
  window.scrollBy(0, getTop() - previousTop);
}

/** The selected layer id. It is stored in the URL, so all tables, charts and screens share it. */
export function useSelectedLayer() {
  const [selected] = useSearchParameter("layer");
  return [selected, selectLayer] as const;
}

import { Box } from "@mantine/core";
import { createLazyComponent } from "../ui/lazyComponent";
import type { ChartProps } from "./chartProps";

const ChartCanvas = createLazyComponent(() => import("./ChartCanvas"));

export const preloadCharts = ChartCanvas.preload;

/** An ECharts chart. The library is most of the bundle, so it loads after the first paint. */
export function Chart({ label, height = 240, ...props }: ChartProps) {
  return (
    <Box
      role="img"
      aria-label={label}
      h={`max(${height}px, ${height / 8.5}vh)`}
      miw={0}
      pos="relative"
    >
      <ChartCanvas {...props} />
    </Box>
  );
}

import { Box } from "@mantine/core";
import type { ReactNode } from "react";

/** A grid of equal columns of at least `minWidth` pixels that wraps with the container width. */
export function Columns({ minWidth = 380, children }: { minWidth?: number; children: ReactNode }) {
  const gridTemplateColumns = `repeat(auto-fit, minmax(min(${minWidth}px, 100%), 1fr))`;
  return (
    <Box display="grid" style={{ gridTemplateColumns, gap: "var(--mantine-spacing-md)" }}>
      {children}
    </Box>
  );
}

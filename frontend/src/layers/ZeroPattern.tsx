import { SimpleGrid, Text } from "@mantine/core";
import type { Api } from "../api/client";
import { usePalette } from "../charts/palette";
import { formatPercent, formatShape } from "../ui/format";

export function ZeroPattern({ detail }: { detail: Api["LayerDetail"] }) {
  if (detail.zeros === 0) {
    return (
      <Text size="xs" c="dimmed">
        None of its weights is zero.
      </Text>
    );
  }
  return (
    <SimpleGrid cols={2} spacing="xs">
      <DensityImage
        caption={`All ${formatShape(detail.matrix_shape)}: ${formatPercent(detail.zeros / detail.matrix_shape.reduce((a, b) => a * b))} zeros`}
        rows={detail.density}
      />
      <DensityImage
        caption="Top-left corner; zeros are pale"
        rows={detail.corner.map((row) => [...row].map(Number))}
      />
    </SimpleGrid>
  );
}

/** One pixel per cell, with opacity equal to its fraction of non-zero weights. */
function DensityImage({ caption, rows }: { caption: string; rows: number[][] }) {
  const palette = usePalette();
  function drawCells(canvas: HTMLCanvasElement | null) {
    const context = canvas?.getContext("2d");
    if (!context) return;
    context.reset();
    context.fillStyle = palette.sparsity;
    for (const [y, row] of rows.entries()) {
      for (const [x, fraction] of row.entries()) {
        context.globalAlpha = fraction;
        context.fillRect(x, y, 1, 1);
      }
    }
  }
  return (
    <div>
      <canvas
        ref={drawCells}
        role="img"
        aria-label={caption}
        width={rows[0]?.length}
        height={rows.length}
        style={{
          display: "block",
          width: "100%",
          aspectRatio: 1,
          imageRendering: "pixelated",
          background: palette.grid,
        }}
      />
      <Text size="xs" c="dimmed" mt={4}>
        {caption}
      </Text>
    </div>
  );
}

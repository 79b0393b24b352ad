import { Text } from "@mantine/core";
import { Fragment } from "react";

export interface Bar {
  label: string;
  value: number;
  text: string;
  color: string;
}

/** Horizontal bars as DOM elements, which wrap long labels better than a canvas. */
export function BarList({ bars }: { bars: readonly Bar[] }) {
  const maxValue = Math.max(...bars.map(({ value }) => value));
  return (
    <div
      style={{
        display: "grid",
        gridTemplateColumns: "fit-content(45%) 1fr auto",
        gap: "8px 12px",
        alignItems: "center",
      }}
    >
      {bars.map(({ label, value, text, color }) => (
        <Fragment key={label}>
          <Text size="sm">{label}</Text>
          <div
            style={{
              width: `${(100 * value) / maxValue}%`,
              height: 16,
              borderRadius: 4,
              background: color,
            }}
          />
          <Text size="sm" ta="right">
            {text}
          </Text>
        </Fragment>
      ))}
    </div>
  );
}

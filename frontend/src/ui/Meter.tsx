import { type Quantity, usePalette } from "../charts/palette";

interface Props {
  quantity: Quantity;
  fraction: number;
  children: string;
}

/** A table value with a bar of length `fraction`, in the color of its quantity. */
export function Meter({ quantity, fraction, children }: Props) {
  const palette = usePalette();
  const end = `${Math.max(0, Math.min(1, fraction || 0)) * 100}%`;
  return (
    <span style={{ display: "flex", alignItems: "center", gap: 8 }}>
      <span style={{ flex: "1 0 58px" }}>{children}</span>
      <span
        style={{
          flex: "0 1 48px",
          height: 6,
          borderRadius: 3,
          background: `linear-gradient(to right, ${palette[quantity]} ${end}, ${palette.grid} ${end})`,
        }}
      />
    </span>
  );
}
